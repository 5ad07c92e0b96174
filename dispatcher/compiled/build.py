"""Compiles the core into the cache. Several processes may do so at once, and any of them may be killed."""

import contextlib
import os
import platform
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from ..errors import PyboostError
from ..signals import suppress, unless_interrupt
from . import cache, load


class BuildError(PyboostError):
    """The core cannot be built here. `output` is all that the compiler said."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


def build_and_load() -> None:
    """Gives a process that has no core one, if it can. What failed once with these tools is not tried again."""
    if load.ruled_out():
        return
    try:
        if build(retry=False):
            load.core, load.reason = load.from_cache()
    except BuildError as error:
        load.reason = str(error)
        load.log.warning("pyboost: going on in Python, which is slower: %s. `pyboost build` tries again", error)


def build(retry: bool = True) -> Path | None:
    """Returns a working core by the chosen compiler, which is now the cache's latest. Without `retry`, maybe none."""
    if reason := load.obstacle():
        raise BuildError(reason)
    folder, stem = cache.folder(), cache.stem()
    failure = folder / f"{stem}.failed"
    try:
        _make_private(folder)
        with _locked(folder / f"{stem}.lock"):
            if library := _sound_library(stem):  # Another process may have built it while this one waited.
                library.touch()
                return library
            if failure.exists() and not retry:
                load.reason = f"the build failed, as {failure} tells; `pyboost build` tries again"
                return None
            failure.unlink(missing_ok=True)
            try:
                with _scratch(folder, stem) as scratch:
                    return _publish(_compile(scratch), folder, stem)
            except BuildError as error:
                failure.write_text(f"{error}\n{error.output}", encoding="utf-8")
                raise
    except unless_interrupt(OSError) as error:
        raise BuildError(f"cannot build in {folder} ({error}); XDG_CACHE_HOME chooses the place") from error


def _make_private(folder: Path) -> None:
    for each in (*reversed(folder.parents), folder):
        if not each.exists():
            each.mkdir(mode=0o700, exist_ok=True)
    if cache.exposure(folder) and folder.stat().st_uid == os.geteuid():
        folder.chmod(0o700)
    if reason := cache.exposure(folder):
        raise PermissionError(reason)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    import fcntl  # Not every system has it.

    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The system lets go of it if this process dies.
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # Closing would not do, had another thread forked meanwhile.


def _sound_library(stem: str) -> Path | None:
    """Deletes those that are not."""
    for library in cache.libraries(stem):
        with suppress(ImportError):
            if not cache.fault(library) and load.open_library(library):
                return library
        library.unlink()
    return None


@contextlib.contextmanager
def _scratch(folder: Path, stem: str) -> Iterator[Path]:
    """A folder with a new name, since the compiler of a build that was killed may still be writing to its own."""
    prefix = f"{stem}.partial-"
    for abandoned in folder.glob(f"{prefix}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder, ignore_cleanup_errors=True) as scratch:
        yield Path(scratch)


def _compile(scratch: Path) -> Path:
    if not (compiler := cache.compiler()):
        name = os.environ.get("CXX") or "c++"
        raise BuildError(f"there is no C++ compiler named {name!r}; install g++, or name another in CXX")
    if not cache.PYTHON_HEADER.exists():
        raise BuildError("Python's headers are missing; on Debian and Ubuntu they are in python3-dev")
    versions = torch.__version__, platform.python_version()
    load.log.warning("pyboost: compiling the core for torch %s and Python %s, once; it takes about a minute", *versions)

    units = _units(scratch)
    flags = [*cache.FLAGS, f"-DPYBOOST_TESTED={int(cache.is_tested())}", f"-I{cache.ROOT}", f"-I{scratch}"]
    flags += [f"-isystem{folder}" for folder in _header_folders()]

    def compile_unit(name: str) -> Path:
        (level, members), unit = units[name], scratch / f"{name}.cpp"
        unit.write_text("".join(f'#include "{member}"\n' for member in members))
        return _run([*compiler, *flags, level, "-c", unit], unit.with_suffix(".o"))

    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_unit, units))
    libraries = (f"-L{cache.TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python")  # `import torch` loads them.
    return _run([*compiler, "-shared", *objects, *libraries], scratch / "core.so")


def _units(scratch: Path) -> dict[str, tuple[str, list[Path]]]:
    """The level of optimisation and the sources of each. Much of the time goes to torch's headers, so there are few."""
    from . import generate  # It imports torch's generator, which nothing else needs.

    generated = [source.relative_to(scratch) for source in generate.write(scratch)]
    sources = [source.relative_to(cache.ROOT) for source in cache.sources() if source.suffix == ".cpp"]
    kernels = [source for source in sources if source.stem.endswith("_kernel")]
    entries = [source for source in sources if source not in kernels]
    return {"overloads": ("-O2", generated), "entries": ("-O2", entries), "kernels": ("-O3", kernels)}


def _header_folders() -> list[Path | str]:
    """conda keeps torch's libraries and headers under its own prefix, and leaves links to the libraries in torch."""
    prefix = (cache.TORCH / "lib" / "libc10.so").resolve().parents[1]
    return [cache.TORCH / "include", prefix / "include", *map(sysconfig.get_path, ("include", "platinclude"))]


def _run(command: list[str | Path], output: Path) -> Path:
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run([*command, "-o", output], text=True, errors="replace", **pipes)  # type: ignore[call-overload]
    if done.returncode:
        cause = re.search(r"error: .{1,200}", done.stdout)
        message = f"{command[0]} failed with status {done.returncode}{f' ({cause[0]})' if cause else ''}"
        raise BuildError(message, done.stdout)
    return output


def _publish(built: Path, folder: Path, stem: str) -> Path:
    """The library appears whole or not at all."""
    try:
        load.open_library(built)
    except unless_interrupt(ImportError) as error:
        raise BuildError(f"the core was compiled, but does not load: {error}") from error
    built.chmod(0o755)
    with built.open("rb") as file:
        os.fsync(file.fileno())
    return built.replace(folder / f"{stem}-{cache.checksum(built)}.so")
