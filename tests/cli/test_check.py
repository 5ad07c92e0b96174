import json
import sys

import pytest
import torch

import pyboost as pb
from pyboost.testing.conformance.calls import ops_of


def test_a_passing_op(cli):
    done = cli("check npusim --op DepthwiseConv2D")
    assert done.status == 0
    assert [line.split()[:2] for line in done.out.splitlines()[1:3]] == [
        ["memory", "passed"],
        ["DepthwiseConv2D", "passed"],
    ]
    assert done.err == "[1/1] DepthwiseConv2D\n"


def test_a_terminal_gets_a_progress_bar(cli, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    err = cli("check npusim --op NPUGetFloatStatusV2").err
    assert "━" in err and "1/2" in err and "NPUGetFloatStatusV2" in err


def test_an_unchecked_op_fails_only_a_strict_run(cli):
    done = cli("check npusim --op NPUGetFloatStatusV2")
    assert done.status == 0 and "1 passed, 1 unchecked" in done.out
    done = cli("check npusim --op NPUGetFloatStatusV2 --strict --json")
    assert done.status == 1 and not json.loads(done.out)["ok"]


def test_a_kernel_that_is_the_cpus_own_code_does_not_pass(cli):
    done = cli("check npusim --op DataFormatDimMap --strict --json")
    result = json.loads(done.out)["results"][1]
    assert (done.status, result["status"], result["cases"]) == (1, "unchecked", 0)
    assert result["detail"].startswith("nothing was compared")


def test_such_a_kernel_can_still_fail(cli, restored_registry):
    @pb.register("GatherNd", "cpu")
    def zeros(op, x, indices, negative_index_support):
        return torch.zeros(op.infer(x, indices, negative_index_support).shape, dtype=x.dtype)

    done = cli("check npusim --op GatherNd --json")
    assert (done.status, json.loads(done.out)["results"][1]["status"]) == (1, "failed")


def test_a_failure_is_printed_with_its_program(cli, plant):
    plant("Identity", lambda x: print("noise") or x + 1)
    done = cli("check npusim --op Identity --json")
    result = json.loads(done.out)["results"][1]
    assert done.status == 1 and result["status"] == "failed"
    assert f"# Identity: {result['detail']}\n{result['reproducer']}\n" in cli("check npusim --op Identity").out


@pytest.mark.sweep
def test_npusim_passes(shell):
    done = shell("pyboost check npusim --json")
    statuses = {result["name"]: result["status"] for result in json.loads(done.out)["results"]}
    compared = ["memory", "Cast", "DepthwiseConv2D", "DynamicBroadcastTo", "MatMul", "MatMulExt", "Mul", "Pad", "Tile"]
    expected = {op.name: "unchecked" for op in ops_of("npusim") if "::" not in op.name}
    assert done.status == 0 and statuses == expected | dict.fromkeys(compared, "passed")
