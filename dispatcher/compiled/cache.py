"""What the core is built from, and where the result is kept.

A core's file is named `core-SETTING-COMPILER-CHECKSUM.so`. The setting stands for torch, Python and the sources, since
torch's C++ changes with each release. The checksum is of the file itself: the system's loader trusts a library to be
whole, and dies of SIGBUS if it is not.
"""

import hashlib
import os
import platform
import shlex
import shutil
import stat
import sysconfig
from pathlib import Path

import torch

from ..signals import unless_interrupt

ROOT = Path(__file__).parents[2]
"""The folder that the sources include each other from."""

TORCH = Path(torch.__file__).parent
PYTHON_HEADER = Path(sysconfig.get_path("include"), "Python.h")

_FOLDERS = ("dispatcher/compiled", "devices/cpu", "devices/torch_bridge", "customize/cpu")
_HOOKS = "devices/cpu/hooks"

TESTED_TORCH = ("2.13.0", "2.14.1")
TESTED_PYTHON = ("3.11", "3.12", "3.13")
"""The releases on which a boosted process has been compared with a plain one, on x86-64."""

FLAGS = (
    *("-std=c++20", "-DNDEBUG", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-Wall", "-Wextra"),
    *("-fwrapv", "-ffp-contract=off"),  # Integers wrap and floats round as in torch.
    f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
)


def is_tested() -> bool:
    """Whether the core may lean on what torch and CPython keep private."""
    release = torch.__version__.partition("+")[0]
    return (
        release in TESTED_TORCH and sysconfig.get_python_version() in TESTED_PYTHON and platform.machine() == "x86_64"
    )


def declarations() -> list[Path]:
    return sorted((ROOT / "ops_yaml" / "aten").glob("[!.]*.yaml"))


def sources() -> list[Path]:
    return [
        ROOT / folder / name
        for folder in ((*_FOLDERS, _HOOKS) if is_tested() else _FOLDERS)
        for name in sorted(os.listdir(ROOT / folder))
        if name.endswith((".cpp", ".h")) and not name.startswith(".")
    ]


def compiler() -> list[str]:
    """The compiler's path and flags, or nothing if CXX names none."""
    try:
        name, *flags = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    except unless_interrupt(ValueError):
        return []
    return [path, *flags] if (path := shutil.which(name)) else []


def folder() -> Path:
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    return Path(os.path.realpath(Path(chosen if os.path.isabs(chosen) else os.path.expanduser("~/.cache"), "pyboost")))


def stem(any_compiler: bool = False) -> str:
    """How the files of a build with today's tools begin. For any compiler, it is a pattern."""
    build_of_torch = [path.stat().st_size for path in TORCH.glob("lib/libtorch_python.*")]  # pip's, or conda's
    setting = (torch.__version__, torch.version.git_version, build_of_torch, sysconfig.get_config_var("SOABI"), FLAGS)
    tools = [compiler(), [os.stat(path).st_size for path in compiler()[:1]], PYTHON_HEADER.exists()]
    inputs = [*sources(), *declarations(), Path(__file__).with_name("generate.py")]
    setting_digest = _digest(repr(setting).encode(), *(path.read_bytes() for path in inputs))
    return f"core-{setting_digest}-{'*' if any_compiler else _digest(repr(tools).encode())}"


def libraries(stem: str) -> list[Path]:
    """The newest first."""
    return sorted(folder().glob(f"{stem}-*.so"), key=os.path.getmtime, reverse=True)


def checksum(library: Path) -> str:
    return _digest(library.read_bytes())


def fault(library: Path) -> str | None:
    """Why a library of the cache must not be loaded, if there is a reason."""
    return exposure(library) or (None if library.stem.endswith(checksum(library)) else f"{library} is damaged")


def exposure(path: Path) -> str | None:
    """How another user could replace what is at `path`, if one could. As in ssh, the search ends at the user's home."""
    trusted = (os.geteuid(), 0, os.stat("/").st_uid)  # In a user namespace, root has another number.
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for each in (path, *path.parents):
        status = each.lstat()
        if status.st_uid not in trusted:
            return f"{each} belongs to another user"
        # In a sticky folder, such as /tmp, others can add files but replace none. To the cache they must not add.
        if _others_can_write(status) and not (status.st_mode & stat.S_ISVTX and each in folder().parents):
            return f"other users can write to {each}"
        if each == home:
            break
    return None


def _others_can_write(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and not _is_private(status.st_gid)))


def _is_private(group_id: int) -> bool:
    """Many systems give each user a group of their own, and let that write to all their files."""
    import grp  # Not every system has these.
    import pwd

    try:
        group, user = grp.getgrgid(group_id), pwd.getpwuid(os.geteuid()).pw_name
    except unless_interrupt(KeyError):
        return False
    return {group.gr_name, *group.gr_mem} == {user}


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
