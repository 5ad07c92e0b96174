"""Wherever a shortcut would be wrong, a boosted process does what a plain one does. The cases are in scenarios/."""

import json
import subprocess
import sys

import pytest
import torch
from boost.scenarios import SCENARIOS
from cores import needs_core
from processes import python, run_source

pytestmark = needs_core


@pytest.fixture(scope="module")
def differences(request):
    """One process serves all the tests that were selected."""
    tests = [item for item in request.session.items if getattr(item, "function", None) is test_as_in_plain_torch]
    names = [test.callspec.params["name"] for test in tests]
    return json.loads(python("-m", "boost.outcomes", *names, PYBOOST_BOOST="0", OPENBLAS_NUM_THREADS="1"))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sweep] * scenario.slow) for name, scenario in SCENARIOS.items()]
)
def test_as_in_plain_torch(name, differences):
    if found := differences[name]:
        pytest.fail("\n".join([f"{len(found)} differences, beginning with:", *found[:8]]), pytrace=False)


@pytest.mark.sweep
@pytest.mark.skipif(sys.platform != "linux", reason="it needs LD_PRELOAD")
def test_a_default_tensor_type_on_another_device_is_heeded(tmp_path):
    """Only CUDA has such types. So torch's functions that tell of one are replaced, for torch and the boost alike."""
    source = f"""
        struct Device {{ signed char type, index; }};
        namespace torch::tensors {{
        short get_default_dispatch_key() {{ return {torch.DispatchKey.Meta.value}; }}
        Device get_default_device() {{ return {{{torch.autograd.DeviceType.Meta.value}, -1}}; }}
        }}"""
    shim = tmp_path / "shim.so"
    subprocess.run(
        ["c++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-o", shim, "-"], input=source, text=True, check=True
    )
    run_source(
        """
        import torch, pyboost as pb
        made = lambda: [torch.zeros(2).device, torch.arange(2).device, torch.tensor(1.0).device]
        expected = made()
        assert {place.type for place in expected} == {"meta"}, expected
        pb.boost()
        assert made() == made() == expected
        """,
        LD_PRELOAD=str(shim),
    )


def test_threads_share_a_model_and_a_view_as_the_boost_comes_and_goes():
    run_source("""
        import sys, torch, pyboost as pb
        from concurrent.futures import ThreadPoolExecutor
        torch.set_num_threads(1), sys.setswitchinterval(1e-5)
        model, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
        view = model.weight[1:3]
        gradient = lambda: torch.autograd.grad(model(x).tanh().sum() + view.sum(), model.weight, retain_graph=True)[0]
        expected = gradient()
        def step(index):
            pb.boost(index % 50 > 5)
            return torch.equal(gradient(), expected)
        pb.boost()
        assert all(ThreadPoolExecutor(4).map(step, range(2000)))
    """)
