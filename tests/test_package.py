"""The shape of the package: its layers and its public surface."""

import ast
import builtins
import graphlib
import importlib
import importlib.util
import inspect
import pkgutil
import re

import pytest
from processes import ROOT, run_source

import pyboost as pb

LAYERS = ["pyboost", "customize", "devices", "dispatcher"]
SOURCES = [path.relative_to(ROOT) for layer in LAYERS for path in sorted((ROOT / layer).rglob("*.py"))]


def imports(path):
    """Each (module, name) that a source file imports from within the package."""
    package = ".".join(path.parts[:-1] if path.parts[0] == "pyboost" else ("pyboost", *path.parts[:-1]))
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            assert not any(alias.name.split(".")[0] in LAYERS for alias in node.names), f"{path}: absolute import"
        elif isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.module.split(".")[0] not in LAYERS, f"{path}: absolute import"


def test_imports_point_down():
    assert {path.parts[0] for path in SOURCES} == set(LAYERS)
    for path in SOURCES:
        for module, name in imports(path):
            folder = f"{module}.{name}".split(".")[1]
            layer = LAYERS.index(folder) if folder in LAYERS else 0
            assert layer >= LAYERS.index(path.parts[0]), f"{path} imports {module}.{name}"


def module_of(path):
    parts = path.with_suffix("").parts
    return ".".join(parts if parts[0] == "pyboost" else ("pyboost", *parts)).removesuffix(".__init__")


def test_no_imports_go_in_a_circle():
    """Those inside functions and under TYPE_CHECKING count too."""
    modules = set(map(module_of, SOURCES))
    graph = {
        module_of(path): {
            f"{module}.{name}" if f"{module}.{name}" in modules else module for module, name in imports(path)
        }
        for path in SOURCES
    }
    assert modules <= set(graphlib.TopologicalSorter(graph).static_order())


def private_uses(tree, ours):
    """The underscored names that a file takes from torch, or from any object whose class is not pyboost's."""
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            paths = [f"{getattr(node, 'module', None) or ''}.{alias.name}".lstrip(".") for alias in node.names]
            yield from (
                path for path in paths if path.startswith("torch") and "._" in path and not getattr(node, "level", 0)
            )
        elif isinstance(node, ast.Attribute) and re.fullmatch(r"_[^_].*", node.attr):
            text = ast.unparse(node)
            is_an_op = re.match(r"(torch\.ops\.)?aten\.\w+$", text)
            if not is_an_op and (text.startswith("torch.") or node.attr not in ours):
                yield text


def test_every_private_api_of_torch_is_in_three_modules():
    private = {"dispatcher/torch_private.py", "devices/distributed/c10d_private.py", "devices/torch_bridge/patches.py"}
    trees = {str(path): ast.parse((ROOT / path).read_text()) for path in SOURCES}
    elsewhere = [node for path, tree in trees.items() if path not in private for node in ast.walk(tree)]
    ours = {"_replace", "_asdict", "_make", "_fields", "_getframe", "_current_frames", "_exit"}  # Python's
    ours |= {"_shutdown", "_run_exitfuncs"}
    ours |= {node.name for node in elsewhere if isinstance(node, ast.FunctionDef)}
    stores = [node for node in elsewhere if isinstance(getattr(node, "ctx", None), ast.Store)]
    ours |= {getattr(node, "attr", None) or getattr(node, "id", None) for node in stores}
    found = {path: uses for path, tree in trees.items() if (uses := list(private_uses(tree, ours)))}
    assert set(found) == private, found


def test_cpu_calls_survive_a_torch_that_lacks_private_apis():
    run_source("""
        import pytest, torch

        del torch._C._acc, torch._C._is_alias_of, torch._C._construct_storage_from_data_pointer
        import pyboost as pb

        assert pb.pad(pb.mul(torch.ones(1), 2), [[0, 1]]).tolist() == [2, 0]
        with pytest.raises(pb.PyboostError, match="lacks torch._C._acc"):
            pb.enable_device("npusim")
        """)


def test_npusim_uses_only_public_names():
    used = {(module, name) for path in SOURCES if "npusim" in path.parts[:-1] for module, name in imports(path)}
    ours = {(m, n) for m, n in used if m.startswith(("pyboost.dispatcher", "pyboost.devices.torch_bridge"))}
    assert ours and ours <= {("pyboost.dispatcher", name) for name in pb.__all__}


@pytest.mark.parametrize("module", ["pyboost", "pyboost.npusim", "pyboost.distributed", "pyboost.testing"])
def test_public_names_are_documented_and_are_no_submodules(module):
    module = importlib.import_module(module)
    assert not {info.name for info in pkgutil.iter_modules(getattr(module, "__path__", []))} & set(module.__all__)
    assert [name for name in module.__all__ if not inspect.getdoc(getattr(module, name))] == []


def test_the_import_brings_every_op_and_nothing_that_can_wait():
    run_source("""
        import sys, torch, pyboost as pb

        later = ("pyboost.cli", "pyboost.testing", "pyboost.devices.npusim", "torch._dynamo")
        assert [name for name in sys.modules if name.startswith(later)] == []
        assert pb.OpRunner("DistCommBarrier").schema.is_comm_op
        compiled = torch.compile(lambda x: pb.sum(pb.OpRunner("Round")(x)), fullgraph=True, backend="eager")
        assert compiled(torch.tensor([0.4, 1.6])).item() == 2
        """)


def test_no_except_can_swallow_what_a_signal_handler_raises():
    """One that names a built-in exception does so in `unless_interrupt`, or passes it on with `raise`."""
    # These are the outermost frames of a process or a thread, or come before pyboost is imported.
    exempt = (
        "cli/__init__.py",
        "new_device.py",
        "run.py",
        "run_on_device.py",
        "fork_server.py",
        "worker.py",
        "scheduler.py",
    )
    found = []
    for path in [path for path in SOURCES if not path.as_posix().endswith(exempt)]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "contextlib.suppress":
                kinds = node.args
            elif isinstance(node, ast.ExceptHandler) and not isinstance(node.type, ast.Call):
                raises = [each for each in ast.walk(node) if isinstance(each, ast.Raise)]
                passes_on = raises and all(each.exc is None for each in raises)
                kinds = [] if passes_on else getattr(node.type, "elts", [node.type])
            else:
                continue
            if any(kind is None or hasattr(builtins, ast.unparse(kind)) for kind in kinds):
                found.append(f"{path}:{node.lineno}")
    assert found == []
