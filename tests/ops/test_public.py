"""The `pb.` functions that the op files name: how they look to people, to pickle and to a type checker."""

import inspect
import pickle
import pydoc
import re
import subprocess
import sys
import typing
from collections.abc import Sequence

import pytest
from ops.support import ENTRIES, assert_same, describes, good_calls
from processes import ROOT, run_source
from torch import Tensor

import pyboost as pb
from pyboost._functions import WRITTEN, public_functions
from pyboost._functions.annotations import annotations_of
from pyboost.dispatcher.schema.loader import read_schemas

SCHEMAS = [schema for schema in read_schemas(ROOT / "ops_yaml") if schema.public]
RELEASED = {
    "div": "input, other, rounding_mode=None",
    "empty": "size, dtype=None, device=None",
    "empty_like": "input, dtype=None, device=None",
    "masked_select": "input, mask",
    "matmul": "input, other",
    "mean": "input, dim=None, keepdim=False, dtype=None",
    "mul": "input, other",
    "pad": "input, paddings, value=0",
    "pixel_shuffle": "input, upscale_factor",
    "prod": "input, dim=None, keepdim=False, dtype=None",
    "reshape": "input, shape",
    "round": "input, decimals=0",
    "sum": "input, dim=None, keepdim=False, dtype=None",
    "tile": "input, dims",
}


@pytest.mark.parametrize("name", sorted({schema.public for schema in SCHEMAS}))
def test_a_function_is_listed_typed_and_picklable(name):
    function = getattr(pb, name)
    assert pb.__all__.count(name) == 1 and function.__name__ == name
    assert set(typing.get_type_hints(function)) == {*inspect.signature(function).parameters, "return"}
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize(("name", "released"), RELEASED.items())
def test_the_released_parameters_stay(name, released):
    parameters = inspect.signature(getattr(pb, name)).parameters.values()
    now, released = [str(each.replace(annotation=each.empty)) for each in parameters], released.split(", ")
    assert now[: len(released)] == released and all("=" in added for added in now[len(released) :])


@pytest.mark.parametrize("schema", [each for each in SCHEMAS if each.public not in WRITTEN], ids=lambda s: s.public)
def test_a_generated_function_runs_its_op(schema):
    args, reference = good_calls(schema.name)[0], ENTRIES[schema.name].reference
    result = getattr(pb, schema.public)(**{each.name: value for each, value in zip(schema.args, args, strict=False)})
    if reference:
        assert_same(result, reference(*good_calls(schema.name)[0]))
    else:
        assert describes(pb.OpRunner(schema.name).infer(*args), result)


def test_help_shows_the_signature_and_the_doc():
    text = pydoc.render_doc(pb.pad, renderer=pydoc.plaintext)
    assert re.search(r"pad\(\s*input: torch.Tensor,\s+paddings:", text) and "first axis first" in text


def test_annotations_follow_the_schema(tmp_path):
    (tmp_path / "op.yaml").write_text("""
        every_kind:
          args:
            xs: {dtype: "tuple[tensor]"}
            window: {dtype: "tuple[int]", arg_handler: to_pair}
            scale: {dtype: float, type_cast: tensor, default: None}
            reduction: {dtype: int, arg_handler: str_to_enum, default: mean}
          returns:
            ys: {dtype: "tuple[tensor]"}
            count: {dtype: int}
        """)
    assert annotations_of(*read_schemas(tmp_path)) == {
        "xs": Sequence[Tensor] | pb.ValueTuple,
        "window": Sequence[int] | int | pb.ValueTuple,
        "scale": float | pb.FP32Imm | Tensor | None,
        "reduction": str | int | pb.Int64Imm | pb.StringImm,
        "return": tuple[tuple[Tensor, ...], int],
    }


def test_two_ops_cannot_share_a_generated_function():
    with pytest.raises(pb.PyboostError, match=r"mul.yaml:1: another op is pb.mul too"):
        public_functions(["Mul", "Mul"])


def test_a_users_op_file_neither_adds_a_function_nor_breaks_one(tmp_path):
    (tmp_path / "ops.yaml").write_text("""
        sum_ext: {public: total, args: {x: {dtype: tensor}}, returns: {y: {dtype: tensor}}}
        max: {public: max, args: {}, returns: {y: {dtype: int}}}
        """)
    run_source(f"""
        import torch, pyboost as pb

        names = list(pb.__all__)
        pb.load_ops({str(tmp_path)!r}, replace=True)
        assert pb.OpRunner("SumExt").schema.public == "total"
        assert pb.__all__ == names and not hasattr(pb, "total")
        assert pb.sum(torch.ones(2, 3), 0).tolist() == [2] * 3 and pb.max(torch.arange(3)) == 2
        """)


PROGRAM = """\
import torch
from typing_extensions import assert_type

import pyboost as pb
from pyboost import pad

x = torch.ones(2, 3)
assert_type(pb.mul(x, 2.5), torch.Tensor)
assert_type(pad(x, [(0, 0), (1, 2)], value=pb.Scalar(1)), torch.Tensor)
assert_type(pb.sum(x, dim=0, keepdim=True, dtype="float64"), torch.Tensor)
assert_type(pb.div(x, x, "floor"), torch.Tensor)
assert_type(pb.nonzero(x, as_tuple=True), tuple[torch.Tensor, ...])
assert_type(pb.OpRunner("Mul").name, str)

pb.mul(x, "2")  # arg-type
pb.prod(x, (0, 1))  # arg-type
pb.tile(x)  # call-arg
pb.sum(x, axis=0)  # call-arg
pb.softmax(x)  # attr-defined
count: int = pb.reshape(x, -1)  # assignment
"""


@pytest.mark.sweep
def test_mypy_accepts_right_calls_and_rejects_wrong_ones(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "program.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    expected = [(str(n), line.split("# ")[1]) for n, line in enumerate(PROGRAM.splitlines(), 1) if "# " in line]
    assert re.findall(r":(\d+): error: .*\[([a-z-]+)\]$", output, re.MULTILINE) == expected, output
