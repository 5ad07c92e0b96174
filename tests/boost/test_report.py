"""The report, and through it that the boost takes the calls that it should."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from cores import needs_core
from processes import ROOT, run_source

from pyboost.dispatcher.compiled import cache

pytestmark = [needs_core, pytest.mark.skipif(not cache.is_tested(), reason="small tensors are not boosted here")]

OUTCOMES = {
    "x * x": ("Tensor.__mul__", "boosted"),
    "2 - w": ("Tensor.__rsub__", "boosted"),
    "torch.add(x, w, alpha=2)": ("torch.add", "boosted"),
    "x.add_(1)": ("Tensor.add_", "boosted"),
    "x.sum(0, keepdim=True)": ("Tensor.sum", "boosted"),
    "w.view(2, -1)": ("Tensor.view", "boosted"),
    "w[1:, None]": ("Tensor.__getitem__", "boosted"),
    "F.linear(x, w)": ("nn.linear", "boosted"),
    "torch.cat([x, w], 1)": ("torch.cat", "boosted"),
    "torch.zeros(2, 3)": ("torch.zeros", "boosted"),
    "big * 2": ("Tensor.__mul__", "boosted"),
    "big.repeat(2)": ("Tensor.repeat", "boosted"),
    "w.sum().backward()": ("engine.run_backward", "boosted"),
    "torch.autograd.grad(w.sum(), w)": ("engine.run_backward", "boosted"),
    "x.sort()": ("Tensor.sort", "in part: torch's own code"),
    "big.exp()": ("Tensor.exp", "in part: a large tensor"),
    "x[:0].exp()": ("Tensor.exp", "in part: a tensor is empty"),
    "w.clone().mul_(2)": ("Tensor.mul_", "in part: torch must record"),
    "with torch.autocast('cpu'): x.exp()": ("Tensor.exp", "in part: autocast"),
    "with torch.autograd.profiler.profile(): x.exp()": ("Tensor.exp", "in part: a profiler"),
    "with torch.device('cpu'): x.cos()": ("Tensor.cos", "declined: a mode"),
    "x.to_sparse().neg()": ("Tensor.neg", "declined: a subclass"),
    "y = w.sum(); y.register_hook(abs); y.backward()": ("engine.run_backward", "declined: the graph has hooks"),
    # Reduced precision changes bits on few processors, so only this shows everywhere that it is heeded.
    "precision('medium'); x.mm(x); precision('highest')": ("Tensor.mm", "in part: a large tensor, or an unusual"),
    "matmul.fp32_precision = 'bf16'; x.mm(x)": ("Tensor.mm", "in part: a large tensor, or an unusual"),
}


@pytest.fixture(scope="module")
def outcomes():
    source = f"""
        import json, torch, torch.nn.functional as F, pyboost as pb
        from pyboost.devices.cpu.hooks import report
        x, w, big = torch.ones(4, 4), torch.ones(4, 4, requires_grad=True), torch.ones(1 << 16)
        precision, matmul = torch.set_float32_matmul_precision, torch.backends.mkldnn.matmul
        def nested():
            (y := w.sum()).register_hook(lambda _: inner.backward())
            inner = w.sum()
            y.backward()
        def served(call):
            before = report.counts()
            exec(call)
            return list(report.counts() - before)
        pb.boost()
        found = {{call: served(call) for call in {["nested()", *OUTCOMES]}}}
        pb.boost(False)
        print(json.dumps(found | {{"off": served("(x * w)[0].sum().backward()")}}))
    """
    return json.loads(run_source(source))


@pytest.mark.parametrize("call", OUTCOMES)
def test_a_call_is_served_as_the_manual_says(call, outcomes):
    function, words = OUTCOMES[call]
    assert any(name == function and outcome.startswith(words) for name, outcome in outcomes[call]), outcomes[call]


def test_a_pass_inside_another_is_left_to_torchs_engine(outcomes):
    assert [outcome[:8] for name, outcome in outcomes["nested()"] if name == "engine.run_backward"] == ["declined"]


def test_no_call_reaches_a_boost_that_has_ended(outcomes):
    assert outcomes["off"] == []


def test_the_command_lists_the_commonest_first_as_the_manual_shows(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("import torch\nx = torch.ones(2)\nfor _ in range(1500): x.sinh(), x * x, x * x\nprint('done')")
    command = [Path(sys.executable).with_name("pyboost"), "run", "--report", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
    assert f"```text\n{done.stderr}```" in (ROOT / "docs" / "boost.md").read_text()
