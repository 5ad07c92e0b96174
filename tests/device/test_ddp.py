from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from processes import torchrun
from registry_fixtures import bare, opaque, restored_registry  # noqa: F401

import pyboost as pb


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["npusim", "opaque"])
def test_ddp_over_gloo_matches_one_process(name):
    assert torchrun(Path(__file__).with_name("ddp_worker.py"), name).count("agreed") == 2


def stand_in(store, rank, size, timeout):
    """A backend in C++. It has no peers, and gathers copies of its own input."""
    fake = torch._C._distributed_c10d.FakeProcessGroup
    return getattr(fake, "_create_internal", fake)(rank, size)


@pytest.mark.parametrize("devices", [["npusim"], ["npusim", "cpu"]], ids="_".join)
def test_a_vendors_backend_gets_the_devices_tensors(opaque, devices, monkeypatch):  # noqa: F811
    monkeypatch.setattr(dist.Backend, "default_device_backend_map", dict(dist.Backend.default_device_backend_map))
    dist.Backend.register_backend(name := "_".join(["vendor", *devices]), stand_in, devices=devices)
    dist.init_process_group(name, rank=0, world_size=2, store=dist.HashStore())
    try:
        x, parts = torch.ones(3).to(opaque), [torch.zeros(3).to(opaque) for _ in range(2)]
        dist.all_reduce(x, async_op=True).wait()
        with (
            pb.fallback_policy("error", "aten::copy_"),
            pytest.raises(pb.PyboostError, match="aten::copy_: would fall back"),
        ):
            dist.all_gather(parts, x)  # The backend itself copies, on the device, which has no kernel for that.
        dist.all_gather(parts, x)
        assert [part.tolist() for part in parts] == [[1, 1, 1]] * 2
    finally:
        dist.destroy_process_group()
