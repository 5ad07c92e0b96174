"""Compiles the core into the cache. Several processes may do so at once, and any of them may be killed."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from ..errors import PyboostError
from . import cache
from .load import open_library

_TORCH = Path(torch.__file__).parent
_HEADERS = (_TORCH / "include", sysconfig.get_path("include"), sysconfig.get_path("platinclude"))


class BuildError(PyboostError):
    """The core cannot be built here."""


def is_built() -> bool:
    try:
        open_library(cache.library())
    except ImportError:
        return False
    return True


def build() -> None:
    """Leaves a working core at `cache.library()`. The compiler's messages go to standard error."""
    compiler, library = _find_compiler(), cache.library()
    try:
        with _locked(library), _scratch(library) as scratch:
            if not is_built():  # Another process may have done it while this one waited.
                _publish(_compile(compiler, scratch), library)
    except OSError as error:
        raise BuildError(f"cannot build in {library.parent} ({error}); XDG_CACHE_HOME chooses the place") from error


def _find_compiler() -> list[str]:
    if sys.platform != "linux":
        raise BuildError("the core builds only on Linux")
    try:
        compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    except ValueError as error:
        raise BuildError(f"CXX is not a command: {error}") from None
    if shutil.which(compiler[0]) is None:
        raise BuildError(f"there is no C++ compiler named {compiler[0]!r}; install g++, or name another in CXX")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise BuildError("Python's headers are missing; on Debian and Ubuntu they are in python3-dev")
    return compiler


@contextlib.contextmanager
def _locked(library: Path) -> Iterator[None]:
    import fcntl  # Not every system has it.

    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The system lets go of it if this process dies.
        yield


@contextlib.contextmanager
def _scratch(library: Path) -> Iterator[Path]:
    """A folder with a new name, since the compiler of a build that was killed may still be writing to its own."""
    prefix = f"{library.stem}.partial-"
    for abandoned in library.parent.glob(f"{prefix}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=library.parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _compile(compiler: list[str], scratch: Path) -> Path:
    # Most of the time goes to torch's headers, so all the files that need them are compiled as one.
    sources = [source for source in cache.sources() if source.suffix == ".cpp"]
    kernels = [source for source in sources if source.stem.endswith("_kernel")]
    units = {"entries": ("-O2", [source for source in sources if source not in kernels]), "kernels": ("-O3", kernels)}
    flags = [*cache.FLAGS, f"-I{cache.ROOT}", *(f"-isystem{folder}" for folder in _HEADERS)]

    def compile_unit(name: str) -> Path:
        (level, members), unit = units[name], scratch / f"{name}.cpp"
        unit.write_text("".join(f'#include "{member.relative_to(cache.ROOT)}"\n' for member in members))
        return _run([*compiler, *flags, level, "-c", unit], unit.with_suffix(".o"))

    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_unit, units))
    libraries = (f"-L{_TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python")  # `import torch` loads them.
    return _run([*compiler, "-shared", *objects, *libraries], scratch / "core.so")


def _run(command: list[str | Path], output: Path) -> Path:
    if status := subprocess.call([*command, "-o", output], stdout=2):
        raise BuildError(f"{command[0]} failed with status {status}; the core needs C++20, as in g++ 11 or later")
    return output


def _publish(built: Path, library: Path) -> None:
    """The library appears whole or not at all."""
    try:
        open_library(built)
    except ImportError as error:
        raise BuildError(f"the core was compiled, but does not load: {error}") from error
    with built.open("rb") as file:
        os.fsync(file.fileno())
    built.replace(library)
