"""Whole models and torch's OpInfo database, on opaque memory with only the primitives."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from processes import ROOT, python

pytestmark = [pytest.mark.sweep, pytest.mark.timeout(2500)]

HERE = Path(__file__).parent
# For each pass of sweep.py, the fewest ops that must stay on the device.
PASSES = {
    "blocks": 595,
    "extremes": 560,
    "int64": 410,
    "wrong": 660,
    "strides": 550,
    "float16 references": 515,
    "16-bit kernels": 512,
    "float32": 602,
    "memory": 610,
    "no int64 kernels": 570,
    "no float32 kernels": 265,
    "bfloat16": 512,
    "forms": 545,
    "replays": 530,
    "backward": 480,
    "references": 615,
    "long": 640,
    "float16 bounds": 512,
    "bfloat16 bounds": 512,
    "bfloat16 memory": 490,
    "uint8 memory": 420,
    "no int64 kernels on int64": 270,
    "no float32 kernels at the bounds": 270,
}
QUICK = ("wrong", "16-bit kernels", "float32", "memory", "no int64 kernels", "bfloat16", "forms", "replays", "backward")


def test_models_train_and_generate_as_on_the_cpu():
    pytest.importorskip("transformers")
    passed = python(HERE / "models.py", path=[ROOT / "benchmarks"], timeout=1100).splitlines()
    assert {"Llama", "GPT-2", "BERT", "T5", "ViT", "ResNet", "LSTM", "Mixtral"} <= set(passed)


def sweep(names):
    if not names:
        return {}
    printed = python(HERE / "sweep.py", ",".join(names), timeout=2400)
    return json.JSONDecoder().raw_decode(printed, printed.index("{"))[0]  # LAPACK prints complaints about NaN.


@pytest.fixture(scope="module")
def tallies(request):
    """Of the passes that are to be run, in two processes."""
    names = [item.callspec.params["name"] for item in request.session.items if "tallies" in item.fixturenames]
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(sweep, [names[::2], names[1::2]])
    return first | second


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name not in QUICK)) for name in PASSES]
)
def test_most_ops_stay_on_the_device_and_none_is_wrong(tallies, name):
    print(name, {outcome: len(ops) for outcome, ops in tallies[name].items()})
    assert tallies[name]["wrong"] == {}
    assert len(tallies[name]["stayed"]) >= PASSES[name]
