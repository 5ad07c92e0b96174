"""The ids that MindSpore gives to dtypes, devices and enum words."""

import torch

DTYPE_BY_ID = {
    30: torch.bool,
    32: torch.int8,
    33: torch.int16,
    34: torch.int32,
    35: torch.int64,
    37: torch.uint8,
    38: torch.uint16,
    39: torch.uint32,
    40: torch.uint64,
    42: torch.float16,
    43: torch.float32,
    44: torch.float64,
    45: torch.bfloat16,
    51: torch.complex64,
    52: torch.complex128,
}
ID_BY_DTYPE = {dtype: number for number, dtype in DTYPE_BY_ID.items()}
DTYPE_BY_NAME = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}

DEVICE_BY_ID = {0: "npusim", 1: "npusim", 2: "cpu", 3: "cpu", 4: "meta"}
ID_BY_DEVICE = {"npusim": 1, "cpu": 3, "meta": 4}
DEVICE_ALIASES = {"Ascend": "npusim", "npu": "npusim", "CPU": "cpu"}

# The names and ids that the fast paths know.
DTYPE_BY_SPELLING = DTYPE_BY_ID | DTYPE_BY_NAME
_TORCH_DEVICES = {name: torch.device(name) for name in ("cpu", "meta", "cuda", *(f"cuda:{n}" for n in range(8)))}
DEVICE_BY_SPELLING = _TORCH_DEVICES | {
    key: _TORCH_DEVICES[name] for key, name in (DEVICE_ALIASES | DEVICE_BY_ID).items() if name in _TORCH_DEVICES
}

# Each enum has a table of its own, so that a word of one is never taken for another's. A word's id is its position.
WORDS_BY_ARGUMENT = {
    "indexing": ("ij", "xy"),
    "rounding_mode": ("round", "trunc", "floor", "ceil"),
    "padding": ("pad", "same", "valid", "full"),
    "pad_mode": ("pad", "same", "valid", "full"),
    "reduction": ("sum", "mean", "none"),
}
