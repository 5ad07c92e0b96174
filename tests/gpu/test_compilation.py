"""Compiles the kernels with no GPU. Triton's own launcher picks each variant, and stops short of running it."""

import importlib
import os
import random
import re
from types import SimpleNamespace

import pytest
import torch
from processes import run_source
from torch import bfloat16, float16, float32, float64, int8, int32, int64, uint8

from pyboost.customize.cuda import launch, rule
from pyboost.dispatcher.call.registry import mark_built_in

pytestmark = [pytest.mark.triton, pytest.mark.skipif("TRITON_INTERPRET" in os.environ, reason="see Makefile")]


@pytest.fixture
def compile_for(monkeypatch, tmp_path):
    """`compile_for(90)` gives the ops' module, and a list that gets the compiled kernel of each launch."""
    pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    def start(capability):
        target, run, launched = GPUTarget("cuda", capability, 32), JITFunction.run, []
        gpu = SimpleNamespace(
            get_current_device=lambda: capability, get_current_stream=lambda _: 0, get_current_target=lambda: target
        )
        monkeypatch.setattr(driver, "_active", gpu)
        monkeypatch.setattr(JITFunction, "run", lambda *a, warmup, **k: launched.append(run(*a, warmup=True, **k)))
        monkeypatch.setattr(rule, "_check", lambda *args: None)
        monkeypatch.setattr(launch, "_compiled", set())
        ops = importlib.import_module("pyboost.customize.cuda.ops")
        mark_built_in()
        return ops, launched

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    return start


def empty(dtype, *shape):
    return torch.empty(shape, dtype=dtype)


CALLS = {
    "pad of bytes, in groups": ("_pad", empty(int8, 3, 5, 33), ((1, 1),) * 3, 1),
    "pad of halves, in groups": ("_pad", empty(float16, 3, 5, 7, 33), ((1, 2),) * 4, 1),
    "pad of short rows": ("_pad", empty(float16, 3, 3), ((1, 1),) * 2, 1),
    "pad of floats": ("_pad", empty(float32, 3, 5, 33), ((1, 1),) * 3, 1),
    "pad of one axis": ("_pad", empty(float64, 5), ((1, 1),), 1),
    "tile of short rows": ("_tile", empty(uint8, 7, 5), (4, 3)),
    "tile in groups": ("_tile", empty(bfloat16, 7, 33), (4, 3)),
    "tile on six axes": ("_tile", empty(int64, 2, 3, 4), (2, 3, 4)),
    "images by a scale": ("_mul", empty(uint8, 2, 3, 9, 9), empty(float32, 3, 1, 1)),
    "bfloat16 by a row": ("_mul", empty(bfloat16, 9, 33), empty(bfloat16, 33)),
    "two floats": ("_mul", empty(float16, 33), empty(float64, 33)),
    "int64 by a half": ("_mul", empty(int64, 9, 1), empty(float16, 33)),
    "int32 by bfloat16": ("_mul", empty(int32, 9, 33), empty(bfloat16, 9, 33)),
    "two masks": ("_mul", empty(torch.bool, 9, 1), empty(torch.bool, 33)),
}


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("call", CALLS)
def test_a_kernel_compiles_with_the_widest_stores_and_no_spills(call, capability, compile_for):
    (ops, launched), (name, *args) = compile_for(capability), CALLS[call]
    getattr(ops, name)(*args)
    (kernel,) = launched
    ptx = kernel.asm["ptx"]
    assert kernel.asm["cubin"] and f".target sm_{capability}" in ptx
    assert re.search(r"st\.global\.(v4\.b32|v2\.b64)", ptx)
    assert ".local" not in ptx
    assert not re.search(r"\.ftz|\b(div|rem)\.[su]", ptx)  # torch keeps subnormals, and a division is slow.


def test_a_new_shape_or_value_needs_no_compilation(compile_for):
    (ops, launched), draw = compile_for(90), random.Random(0).choice
    for _ in range(200):
        rows, columns = draw([2, 3, 16, 48, 1000]), draw([3, 17, 33, 257])
        x = empty(float32, rows * columns + 3)[draw([0, 1, 3]) :][: rows * columns].view(rows, columns)
        ops._pad(x, ((draw([0, 1, 16]), 1), (draw([0, 1, 16]), draw([1, 16]))), draw([0, 1, -2.5]))
        ops._tile(x, (draw([2, 16]), draw([2, 16])))
        ops._mul(x.clone(), empty(float32, *draw([(columns,), (rows, 1)])))
    assert len(launched) == 600 and len(set(map(id, launched))) == 3


def test_the_switch_registers_the_kernels_and_imports_no_triton():
    source = """
        import sys, torch, pyboost as pb
        from cores import calls
        from pyboost.dispatcher.call.op import OPS
        from pyboost.dispatcher.call.route import route_of
        from pyboost.dispatcher.compiled.load import core

        assert [name for name, op in OPS.items() if "cuda" in op.kernels] == ["Mul", "Pad", "Tile"]
        assert "triton" not in sys.modules
        ours = {name: route_of(OPS[name], torch.device("cuda:1")).direct.func for name in ("Mul", "Pad", "Tile")}
        for name, function in ours.items():
            pb.register(name, "meta")(function)

        # The compiled core keeps small calls, and passes on just those that a kernel might take.
        least = sys.modules["pyboost.customize.cuda.ops"].LARGE_FROM
        one = torch.empty(1, device="meta")
        for size in least - 1, least:
            x = torch.empty(size, device="meta")
            for call in lambda: pb.mul(x, one), lambda: pb.pad(x[1:], ((0, 1),)), lambda: pb.tile(one, (size,)):
                assert ("_serve" in calls(call)) == (core is None or size == least)
                assert ("_layout" in calls(call)) == (size == least)
        """
    run_source(source, PYBOOST_TRITON="1")


def test_the_first_use_warns_of_nothing(compile_for, recwarn):
    (ops, launched), (name, *args) = compile_for(90), CALLS["two floats"]
    getattr(ops, name)(*args)
    assert not launched[0].metadata.enable_fp_fusion  # Triton warns only once, and perhaps did in an earlier test.
    assert not [warning for warning in recwarn if "fusion" in str(warning.message)]
