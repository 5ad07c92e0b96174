"""Whole models and torch's OpInfo database, on opaque memory with only the primitives."""

import json
from pathlib import Path

import pytest
from processes import ROOT, python

pytestmark = [pytest.mark.sweep, pytest.mark.timeout(1200)]

HERE = Path(__file__).parent
# For each pass of sweep.py, the fewest ops that must stay on the device.
PASSES = {"float32": 550, "int64": 410, "bfloat16": 500, "extremes": 510, "forms": 520, "backward": 440, "wrong": 660}


def test_models_train_and_generate_as_on_the_cpu():
    pytest.importorskip("transformers")
    passed = python(HERE / "models.py", path=[ROOT / "benchmarks"], timeout=1100).splitlines()
    assert {"Llama", "GPT-2", "BERT", "T5", "ViT", "ResNet", "LSTM", "Mixtral"} <= set(passed)


@pytest.fixture(scope="module")
def tallies():
    printed = python(HERE / "sweep.py", ",".join(PASSES), timeout=1100)
    return json.loads(printed[printed.index("{") :].partition("\n}")[0] + "}")  # LAPACK prints complaints about NaN.


@pytest.mark.parametrize("name", PASSES)
def test_most_ops_stay_on_the_device_and_none_is_wrong(tallies, name):
    assert tallies[name]["wrong"] == {}
    assert len(tallies[name]["stayed"]) >= PASSES[name]
