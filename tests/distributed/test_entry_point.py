"""What runs inside everyone's `import torch`."""

import types

import pytest
import torch.distributed as c10d
from processes import run_source

import torch_pyboost

# All that the entry point could plausibly disturb, before and after it runs.
SNAPSHOTS = """
import sys, torch, torch.distributed as c10d

def snapshot():
    c10d.init_process_group("cpu:gloo", store=c10d.HashStore(), rank=0, world_size=1)
    group = type(c10d.group.WORLD).__name__, c10d.group.WORLD.name(), c10d.get_backend(), c10d.get_backend_config()
    c10d.destroy_process_group()
    functions = {name: value for name, value in vars(c10d.distributed_c10d).items() if callable(value)}
    return group, functions, dict(vars(c10d)), dict(c10d.Backend.default_device_backend_map)
"""


def test_it_adds_only_a_name_until_the_switch_is_set():
    run_source(
        SNAPSHOTS
        + """
import os
before, modules = snapshot(), set(sys.modules)
assert not c10d.is_backend_available("pyboost")
torch._import_device_backends()
assert c10d.is_backend_available("pyboost") and snapshot() == before
assert {name for name in set(sys.modules) - modules if "pyboost" in name} == {"torch_pyboost"}

os.environ["PYBOOST_CHECK_GLOO"] = "1"
torch._import_device_backends()
assert "pyboost" not in sys.modules
assert snapshot()[0] == ("CheckedProcessGroup", *before[0][1:])
for name in ("gloo", None):
    c10d.init_process_group(name, store=c10d.HashStore(), rank=0, world_size=1)
    assert type(c10d.new_group([0])).__name__ == "CheckedProcessGroup" and c10d.get_backend() == (name or "undefined")
    c10d.destroy_process_group()
""",
        TORCH_DEVICE_BACKEND_AUTOLOAD="0",
        GLOO_SOCKET_IFNAME="lo",
    )


@pytest.mark.sweep
def test_it_may_be_imported_before_torch():
    run_source("import torch_pyboost, torch; assert torch.distributed.is_backend_available('pyboost')")


@pytest.mark.parametrize("switch", ["0", "1"])
def test_a_torch_that_has_changed_still_imports(monkeypatch, capsys, switch):
    monkeypatch.setenv("PYBOOST_CHECK_GLOO", switch)
    monkeypatch.setattr(c10d, "Backend", types.SimpleNamespace(backend_list=[]))
    torch_pyboost.register()
    assert ("PYBOOST_CHECK_GLOO has no effect" in capsys.readouterr().err) == (switch == "1")


def test_a_group_that_mixes_backends_is_left_alone_with_a_warning(monkeypatch):
    monkeypatch.setenv("PYBOOST_CHECK_GLOO", "1")
    with pytest.warns(UserWarning, match="unchecked, as it mixes backends: cpu:gloo,cuda:nccl"):
        arguments = torch_pyboost._new_group(lambda *args: args, 2, 0, [], "cpu:gloo,cuda:nccl")
    assert arguments == (2, 0, [], "cpu:gloo,cuda:nccl")
