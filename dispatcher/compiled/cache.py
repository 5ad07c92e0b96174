"""What the core is built from, and where the result is kept."""

import hashlib
import os
import sysconfig
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
"""The folder that the sources include each other from."""

_FOLDERS = ("dispatcher/compiled", "devices/cpu", "devices/torch_bridge", "customize/cpu")

FLAGS = (
    *("-std=c++20", "-DNDEBUG", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-Wall", "-Wextra"),
    *("-fwrapv", "-ffp-contract=off"),  # Integers wrap and floats round as in torch.
    f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
)


def sources() -> list[Path]:
    return [
        ROOT / folder / name
        for folder in _FOLDERS
        for name in sorted(os.listdir(ROOT / folder))
        if name.endswith((".cpp", ".h")) and not name.startswith(".")
    ]


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pyboost").absolute()


def library() -> Path:
    """The core for this torch, Python and pyboost. torch's C++ changes with each release, so no other will do."""
    setting = (torch.__version__, torch.version.git_version, sysconfig.get_config_var("SOABI"), FLAGS)
    digest = hashlib.sha256(repr(setting).encode())
    for source in sources():
        digest.update(source.read_bytes())
    return folder() / f"core-{digest.hexdigest()[:16]}.so"
