"""`pyboost new-device NAME`."""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import keyword
import os
import re
import shlex
from pathlib import Path
from string import Template

from .output import UsageError, show
from .scaffold import ALL_PRIMITIVES, ARRAY_FILES, FILES, ONE_KERNEL

# Only torch can say which names it uses. It is asked about those that are among these words, or occur in these files.
_DEVICE_TYPES = "fpga hip hpu ideep ipu lazy npu opencl opengl privateuseone ve xla"
_TORCH_FILES = (
    *("__init__.py", "_C/__init__.pyi", "_C/_VariableFunctions.pyi", "_tensor.py", "functional.py", "storage.py"),
    *("nn/modules/module.py", "nn/utils/rnn.py"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the device's name in torch: small letters and underscores")
    parser.add_argument("--dir", type=Path, metavar="FOLDER", help="where to write the package (default: ./NAME)")
    parser.add_argument("--primitives", action="store_true", help="write all the primitives in NumPy, instead of Mul")
    parser.add_argument("--arrays", action="store_true", help="write them for a runtime with immutable arrays")


def run(args: argparse.Namespace) -> int:
    name: str = args.name
    words = [word for word in name.split("_") if word]
    fields = {
        "name": name,
        "module": f"pyboost_{name}",
        "package": "-".join(["pyboost", *words]),
        "cls": "".join(map(str.capitalize, words)) + "Device",
    }
    _check_free(name, fields["module"], fields["package"])
    for key, text in (ALL_PRIMITIVES if args.primitives or args.arrays else ONE_KERNEL).items():
        fields[key] = Template(text).substitute(fields)
    folder: Path = args.dir or Path(name)
    templates = (ARRAY_FILES if args.arrays else FILES).items()
    files = {folder / Template(path).substitute(fields): Template(text).substitute(fields) for path, text in templates}
    _write_all(files)

    # pip would take a bare name for one on PyPI.
    where = shlex.quote(str(folder) if folder.is_absolute() else os.path.join(".", folder))
    show("Wrote", *(f"  {path}" for path in files))
    show("Next", f"  pip install -e {where}", f"  pyboost check {name}")
    show(f"  pyboost run --device {name} {shlex.quote(str(folder / 'train.py'))}")
    return 0


def _check_free(name: str, module: str, package: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"{name!r} cannot name a device: it must be a Python identifier, such as mydev")
    if points := importlib.metadata.entry_points(group="pyboost.devices", name=name):
        raise UsageError(f"the name {name!r} is taken by the installed device {points[name].value}")
    if not re.fullmatch(r"[a-z][a-z_]*", name) or _torch_mentions(name):
        from ..dispatcher.plugins import check_name  # Late, since it imports torch.

        check_name(name)
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        importlib.metadata.distribution(package)
        raise UsageError(f"the name {name!r} is taken: a package named {package} is installed")
    if (found := importlib.util.find_spec(module)) and found.origin:
        raise UsageError(f"the name {name!r} is taken: {found.origin} is already the module {module}")


def _torch_mentions(name: str) -> bool:
    folder = Path(getattr(importlib.util.find_spec("torch"), "origin", "")).parent
    texts = [path.read_text("utf-8") for file in _TORCH_FILES if (path := folder / file).exists()]
    words = set(re.findall(r"\w+", " ".join([_DEVICE_TYPES, *os.listdir(folder), *texts])))
    return name in words or f"is_{name}" in words


def _write_all(files: dict[Path, str]) -> None:
    """Writes every file or none."""
    for path in files:
        if os.path.lexists(path):
            raise UsageError(f"{path} exists, and will not be overwritten; choose another folder with --dir")
    with contextlib.ExitStack() as undo:
        try:
            for path, text in files.items():
                for folder in [folder for folder in path.parents if not folder.exists()][::-1]:
                    if not folder.exists():  # It does by now if its name ends in "..".
                        folder.mkdir()
                        undo.callback(folder.rmdir)
                with path.open("x", encoding="utf-8") as file:
                    undo.callback(path.unlink)
                    file.write(text)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        undo.pop_all()
