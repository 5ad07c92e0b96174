"""The module that torch looks for at `torch.<device name>`."""

import contextlib
import types
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ...dispatcher.errors import Unsupported
from .memory import Memory


def fill(module: types.ModuleType, memory: Memory) -> None:
    def reset_peak_memory_stats(device: object = None) -> None:
        memory.peak, memory.reserved_peak = memory.allocated, memory.reserved

    def max_memory_reserved(device: object = None) -> int:
        return max(memory.peak, memory.reserved_peak, memory.reserved)

    def memory_stats(device: object = None) -> dict[str, int]:
        return {
            "allocated_bytes.all.current": memory.allocated,
            "allocated_bytes.all.peak": memory.peak,
            "reserved_bytes.all.current": memory.reserved,
            "reserved_bytes.all.peak": max_memory_reserved(),
        }

    def get_memory_info(device: object = None) -> NoReturn:
        raise Unsupported(f"{memory.device.name} does not report its capacity")

    # torch.accelerator would ask the allocator that Python cannot register.
    shared: dict[str, Callable[..., Any]] = {
        "synchronize": lambda device=None: memory.device.synchronize(),
        "memory_allocated": lambda device=None: memory.allocated,
        "max_memory_allocated": lambda device=None: memory.peak,
        "reset_peak_memory_stats": reset_peak_memory_stats,
        "memory_reserved": lambda device=None: memory.reserved,
        "max_memory_reserved": max_memory_reserved,
        "memory_stats": memory_stats,
        "reset_accumulated_memory_stats": lambda device=None: None,
        "get_memory_info": get_memory_info,
        "empty_cache": memory.empty_cache,
    }
    vars(torch.accelerator).update(shared)
    vars(module).update(
        shared,
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda device: None,
        device=lambda device: contextlib.nullcontext(),
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        # Random ops fall back, or draw their seeds on the host, so the device's generator is the CPU's.
        manual_seed=torch.default_generator.manual_seed,
        manual_seed_all=torch.default_generator.manual_seed,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
    )
