"""What is particular to shared memory. All the other tests run on it too: see `make test-channels`."""

import contextlib
import functools
import gc
import os
import stat
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as c10d
from processes import python

import pyboost as pb
import pyboost.distributed as dist
from pyboost.devices.distributed.transport import regions

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is shared only there")

MEMORY, GLOO = "shared memory", "gloo"


@pytest.fixture
def shared(monkeypatch):
    monkeypatch.setenv(regions.VARIABLE, "1")
    dist.init_process_group()
    assert set(dist.get_channels().values()) == {MEMORY}


def region_files():
    """The regions that this process has open."""
    found = []
    for path in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found += [path] * os.readlink(path).startswith("/memfd:pyboost-")
    return found


@pytest.mark.ranks(2, init=False)
@pytest.mark.parametrize(
    ("setting", "default", "part", "expected"),
    [
        ("", "pyboost", "pyboost", (MEMORY, MEMORY)),
        ("", "gloo", "gloo", (GLOO, GLOO)),
        ("", "pyboost", "gloo", (MEMORY, GLOO)),
        ("1", "gloo", "gloo", (MEMORY, MEMORY)),
        ("0", "pyboost", "pyboost", (GLOO, GLOO)),
    ],
)
def test_the_backends_name_and_the_variable_choose(rank, monkeypatch, setting, default, part, expected):
    monkeypatch.setenv(regions.VARIABLE, setting)
    gc.collect()
    before = len(region_files())
    c10d.init_process_group(default)
    group = c10d.new_group(backend=part)
    assert dist.get_channels(group) == dict(zip([1 - rank, "collectives"], expected, strict=True))
    c10d.destroy_process_group()
    del group
    gc.collect()
    assert len(region_files()) == before


@pytest.mark.ranks(2, init=False)
def test_another_setting_is_refused(monkeypatch):
    monkeypatch.setenv(regions.VARIABLE, "yes")
    with pytest.raises(pb.ArgumentValueError, match="PYBOOST_SHARED_MEMORY is 'yes', but must be 0 or 1"):
        dist.init_process_group()


@pytest.mark.ranks(4, init=False)
def test_each_pair_and_each_group_takes_the_best_way_that_it_has(rank, monkeypatch):
    def open_unless_rank_2s(address, size):
        return None if address.split()[0] == pids[2] else can_open(address, size)

    c10d.init_process_group("gloo")
    c10d.all_gather_object(pids := [None] * 4, str(os.getpid()))
    c10d.destroy_process_group()
    monkeypatch.setenv(regions.VARIABLE, "0" if rank == 3 else "1")
    can_open = regions._open
    if rank == 1:  # Rank 2 can open rank 1's memory, but not the reverse.
        monkeypatch.setattr(regions, "_open", open_unless_rank_2s)
    dist.init_process_group()
    sharing = [{1, 2}, {0}, {0}, set()][rank]
    assert {peer for peer, channel in dist.get_channels().items() if channel == MEMORY} == sharing
    for ranks, expected in ([0, 1], MEMORY), ([0, 1, 2], GLOO), ([0, 3], GLOO):
        group = dist.new_group(ranks)
        if rank in ranks:
            dist.all_reduce(total := torch.full((1 << 18,), rank), group=group)
            assert dist.get_channels(group)["collectives"] == expected and (total == sum(ranks)).all()


def test_a_file_that_only_has_the_same_numbers_is_not_opened(tmp_path):
    (path := tmp_path / "theirs").write_bytes(b"0" * regions._length(2))
    with open(path, "r+b") as file:
        assert regions._open(f"{os.getpid()} {file.fileno()} {'0' * 32}", 2) is None
    assert regions._open(f"{2**22 + 1} 3 {'0' * 32}", 2) is None


@pytest.mark.ranks(4)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_rank_gets_the_bits_of_a_sum_in_the_order_of_the_ranks(rank, shared, dtype):
    for count in (0, 1, 3, 1001, 70_001, 600_001):
        terms = torch.randn(4, 4 * count, generator=torch.Generator().manual_seed(count)).to(dtype)
        expected = functools.reduce(torch.add, terms)
        for async_op in (False, True):
            total, at_root, part = terms[rank].clone(), terms[rank].clone(), terms.new_empty(count)
            works = [
                dist.all_reduce(total, async_op=async_op),
                dist.reduce(at_root, 2, async_op=async_op),
                dist.reduce_scatter_tensor(part, terms[rank], async_op=async_op),
            ]
            assert all(work.wait() for work in works if work)
            assert torch.equal(total, expected) and torch.equal(part, expected.view(4, count)[rank])
            assert torch.equal(at_root, expected if rank == 2 else terms[rank])


@pytest.mark.ranks(2)
def test_a_long_wait_uses_no_processor(rank, shared):
    for wait in (dist.barrier, lambda: (dist.send if rank else dist.recv)(torch.ones(1), 1 - rank)):
        time.sleep(0.4 * rank)
        before = time.process_time()
        wait()
        assert time.process_time() - before < 0.05


@pytest.mark.ranks(2)
def test_only_the_jobs_user_can_open_the_memory_and_nobody_can_shrink_it(shared):
    assert len(region_files()) >= 2
    for path in region_files():
        assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_uid, path.stat().st_nlink) == (0o600, os.getuid(), 0)
        with pytest.raises(PermissionError):
            os.truncate(path, 0)


@pytest.mark.sweep
@pytest.mark.ranks(16, timeout=300)
def test_the_memory_has_the_bound_that_the_manual_gives(shared):
    sent, received = torch.ones(16, 1 << 19), torch.empty(16, 1 << 19)
    for group in (None, dist.new_group(), dist.new_group()):
        dist.all_to_all_single(received, sent, group=group)
        dist.all_reduce(received, group=group)
    assert (received == 16).all()
    assert 15 << 20 < max(path.stat().st_blocks * 512 for path in region_files()) < 17 << 20


@pytest.mark.sweep
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("how", "moments"), [("SIGKILL", 200), ("SIGSTOP", 4), ("SIGINT", 20)])
def test_a_rank_that_is_struck_at_a_random_moment(how, moments):
    script = Path(__file__).with_name("random_deaths.py")
    assert python(script, how, moments, timeout=850, OMP_NUM_THREADS="1").endswith(f"{moments} jobs ended well\n")
