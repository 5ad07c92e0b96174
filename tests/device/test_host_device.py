"""A device that is only a name, over the host's memory."""

import pytest
from processes import run_source

import pyboost as pb


def test_a_name_makes_a_device_that_conforms_and_keeps_its_budget():
    run_source("""
        import pytest, torch, pyboost as pb
        from pyboost.testing import check_device

        class Plain(pb.HostDevice):
            name = "plain"

        class Forgetful(Plain):
            def __init__(self):
                pass

        with pytest.raises(pb.PyboostError, match=r"'plain' must call super"):
            pb.enable_device(Forgetful)
        x = torch.arange(1000.0).to(pb.enable_device(device := Plain(memory=1 << 30)))
        assert [result.status for result in check_device("plain", [])] == ["passed"]
        device.memory.capacity = 12_000
        kept = [torch.neg(x), torch.neg(x)]
        assert device.memory.used == torch.plain.memory_allocated() == 12_000
        with pytest.raises(torch.OutOfMemoryError, match="aten::neg: plain is out of memory"):
            torch.neg(x)
        assert torch.equal(torch.frombuffer(device.buffer(kept[1]).data, dtype=torch.float32), -torch.arange(1000.0))
        del kept
        assert device.memory.used == 4000
        """)


def test_the_memory_must_be_a_number():
    with pytest.raises(pb.ArgumentTypeError, match=r"HostDevice: memory.*a number of bytes.*'1 GiB'"):
        pb.HostDevice("1 GiB")
