"""Every result that MindSpore computed, through OpRunner, on the CPU and on npusim."""

import json
from pathlib import Path

import pytest
import torch
from ops.support import assert_identical, assert_same, copied, describes, outputs_of

import pyboost as pb

DATA = Path(__file__).parent.parent / "data"
GOLDENS = [
    pytest.param(golden, id=f"{golden['op']}-{file}:{line}")
    for file in ("goldens.jsonl", "goldens_derived.jsonl")
    for line, golden in enumerate(map(json.loads, (DATA / file).read_text().splitlines()), 1)
]
TOLERANCES = {
    **dict.fromkeys((torch.float64, torch.complex128), 1e-10),
    **dict.fromkeys((torch.float32, torch.complex64), 1e-5),
    torch.float16: 4e-3,
    torch.bfloat16: 2e-2,
}


def number(value):
    if isinstance(value, list):
        return complex(*map(number, value))
    return float(value) if isinstance(value, str) else value


def decode(value):
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "type" in value:
        return getattr(torch, value["type"])
    return torch.tensor(list(map(number, value["data"])), dtype=getattr(torch, value["dtype"])).reshape(value["shape"])


@pytest.mark.parametrize("golden", GOLDENS)
def test_golden(golden, device):
    op, given = pb.OpRunner(golden["op"]), decode(golden["args"])
    names = [argument.name for argument in op.schema.args if argument.name != "use_locking"]
    arguments = dict(zip(names[: len(given)], copied(given, device), strict=True))
    if op.name == "Empty" and arguments["device"] is None:
        arguments["device"] = device

    if golden.get("raises"):
        with pytest.raises(pb.PyboostError, match=f"^{op.name}: "):
            op(**arguments)
        assert_identical(list(arguments.values()), given)
        return

    specs, outputs = outputs_of(op.infer(**arguments)), outputs_of(op(**arguments))
    for output, spec, expected in zip(outputs, specs, golden["out"], strict=True):
        assert (list(output.shape), output.dtype) == (expected["shape"], getattr(torch, expected["dtype"]))
        assert describes(spec, output)
        if op.name != "SequenceLen":
            assert output.device.type == (arguments.get("device") or device).lower()
        if "data" in expected:
            tolerance = TOLERANCES.get(output.dtype, 0)
            assert_same(output, decode(expected), rtol=tolerance, atol=tolerance)
