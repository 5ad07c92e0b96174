"""ArrayDevice, on the scaffold for it and on the device of its tutorial. Each needs a process of its own."""

import importlib.util
import json
import re
from pathlib import Path

import pytest
from processes import ROOT, python, run_source

pytestmark = [pytest.mark.sweep, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def scaffold(tmp_path_factory):
    """The options that have a process find it."""
    folder = tmp_path_factory.mktemp("scaffold")
    python("-m", "pyboost", "new-device", "shaped", "--arrays", "--dir", folder)
    return {"path": [folder, ROOT / "benchmarks"], "PLUGIN_UNDER_TEST": "pyboost_shaped:ShapedDevice", "timeout": 800}


def folder_of(package):
    """Where a package is installed, which .ci/jax does apart from the rest. Without it the test is skipped."""
    if (found := importlib.util.find_spec(package)) is None:
        pytest.skip(f"it needs {package}")
    return Path(found.origin.removesuffix("__init__.py")).parent


def test_the_tutorial():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/arrays.md").read_text(), re.DOTALL)
    assert blocks
    run_source("\n".join(blocks), path=[folder_of("jax")])


@pytest.mark.timeout(3600)
def test_the_sweeps_on_jax():
    """XLA compiles each primitive for each shape, so this is too long for CI."""
    path = [folder_of("pyboost_jax"), folder_of("jax"), ROOT / "benchmarks"]
    options = {"path": path, "PLUGIN_UNDER_TEST": "jax", "SWEEP_SAMPLES": "2", "timeout": 1700}
    assert {"Llama", "ResNet", "Mixtral"} <= set(python(ROOT / "tests/primitives/models.py", **options).splitlines())
    printed = python(ROOT / "tests/primitives/sweep.py", "replays", **options)
    tally = json.JSONDecoder().raw_decode(printed, printed.index("{"))[0]["replays"]
    assert tally["wrong"] == {} and len(tally["stayed"]) >= 530


def test_opinfo_samples_stay_on_the_device_and_none_is_wrong(scaffold):
    printed = python(ROOT / "tests/primitives/sweep.py", "float32", SWEEP_SAMPLES="2", **scaffold)
    tally = json.JSONDecoder().raw_decode(printed, printed.index("{"))[0]["float32"]
    assert tally["wrong"] == {} and len(tally["stayed"]) >= 530


def test_arrays_cross_with_their_shapes_and_are_never_written(scaffold):
    source = """
        import copy, io, sys, numpy as np, pytest, torch
        from concurrent.futures import ThreadPoolExecutor
        from unittest import mock
        import pyboost as pb
        from pyboost_shaped import ShapedDevice as Shaped

        with pytest.raises(pb.PyboostError, match="not enabled"):
            Shaped.as_tensor(np.ones(1, np.float32))
        place = pb.enable_device(Shaped)
        with mock.patch.object(Shaped, "upload", autospec=True, side_effect=Shaped.upload) as upload:
            x = (host := torch.arange(6).view(2, 3)).to(place)
        assert [(call.args[1].shape, call.args[1].dtype) for call in upload.call_args_list] == [((2, 3), torch.int64)]
        host.zero_()
        assert x.t().tolist() == [[0, 3], [1, 4], [2, 5]]

        (array := np.zeros((2, 3), np.float32)).setflags(write=False)
        assert Shaped.as_array(y := Shaped.as_tensor(array)) is array
        row = y[1]
        y[:, ::2] = x[:, :2]
        assert row.tolist() == [3, 0, 4] and not array.any()
        for wrong, says in (np.ones(1, np.complex64), "complex64"), ([1.0], "arrays"), (torch.ones(1), "arrays"):
            with pytest.raises(pb.ArgumentTypeError, match=says):
                Shaped.as_tensor(wrong)
        with pytest.raises(pb.ArgumentValueError, match="on cpu"):
            Shaped.as_array(host)

        torch.save(row, saved := io.BytesIO())
        loaded = torch.load(io.BytesIO(saved.getvalue()))
        for other in copy.deepcopy(row), loaded, row.double(), row.clone().resize_(9)[:3]:
            assert (other.device, (other + 1).tolist()) == (place, [4, 1, 5])

        @pb.register("aten::addmm", "shaped")
        def addmm(op, bias: np.ndarray, a: np.ndarray, b: np.ndarray, *, beta, alpha):
            return bias + a @ b if beta else "nothing"

        with pb.profile() as profile:
            assert y[:, :2].clone().addmm_(y, y.t()).tolist() == [[1, 4], [7, 25]]
        assert ("aten::addmm", "kernel") in [(event.op, event.route) for event in profile.events]
        with pytest.raises(RuntimeError, match="aten::addmm"):
            torch.addmm(y, y, y)
        with pytest.raises(pb.PyboostError, match="aten::addmm: .*returned the wrong thing"):
            torch.addmm(y[:, :2], y, y.t(), beta=0)

        def count(part):
            for _ in range(100):
                part += 1

        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(count, (counts := torch.zeros(4, 3, device=place)).unbind()))
        assert counts.tolist() == [[100] * 3] * 4

        def function(a, b):
            return (a.t() * b[::2, None]).softmax(0), a[0]

        b = torch.arange(6.0).to(place)[1:]
        torch.testing.assert_close(torch.compile(function)(y, b), function(y.cpu(), b.cpu()), check_device=False)
        """
    run_source(source, **scaffold)
