"""The shape of the package: its layers and its public surface."""

import ast
import importlib
import importlib.util
import inspect
import pkgutil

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
