"""The allocator of a boosted process. It stays torch's for good, so each test has a process of its own."""

import textwrap

import pytest
from cores import needs_core
from processes import run_source

pytestmark = needs_core

PRELUDE = """
import os, random, re, resource, threading, time, pytest, torch, pyboost as pb
from pyboost.dispatcher.compiled.load import core

MIB = 1 << 20
block = lambda size, value=1: torch.full((size,), value, dtype=torch.uint8)
in_use, idle = lambda: core.heap_bytes()[0], lambda: core.heap_bytes()[1]
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
threads = lambda: len(os.listdir("/proc/self/task"))
torch.set_num_threads(1)
"""


def run(*sources):
    run_source(PRELUDE + "".join(map(textwrap.dedent, sources)), OPENBLAS_NUM_THREADS="1")  # A fork ends those.


def test_freed_pages_serve_tensors_of_other_sizes_without_faults():
    run("""
        def faults():
            block(96 * MIB)
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for _ in range(10):
                block(40 * MIB), block(50 * MIB)
                block(90 * MIB)
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        assert faults() > 900  # Even on huge pages.
        pb.boost()
        assert faults() < 100
    """)


@pytest.mark.sweep
def test_idle_memory_goes_back_and_so_does_the_thread():
    run("""
        pb.boost()
        before, alone = resident(), threads()
        kept, _ = block(8 * MIB, 7), block(200 * MIB).sum(dtype=torch.uint8)
        assert idle() == 200 * MIB and resident() > before + 200 * MIB
        assert int(re.search(r"LazyFree: +(\\d+)", open("/proc/self/smaps_rollup").read())[1]) > 150 << 10
        deadline = time.monotonic() + 60
        while idle() or threads() > alone:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        assert resident() < before + 24 * MIB and kept.min() == kept.max() == 7

        block(200 * MIB)
        pb.boost(False)
        assert resident() < before + 24 * MIB
        other = block(8 * MIB)
        assert in_use() == 8 * MIB
        del kept
        assert core.heap_bytes() == (0, 0)
    """)


def test_a_growing_tensor_leaves_a_bounded_trail():
    """Each freed block is pinned between two others, and is too small for the next."""
    run("""
        pb.boost()
        before, pins, peak = resident(), [], 0
        for size in range(20, 60):
            big = block(size * MIB)
            pins.append(block(MIB))
            peak = max(peak, in_use())
            del big
            assert in_use() + idle() <= 1.25 * peak
        assert resident() - before < 1.25 * peak + 16 * MIB
    """)


def test_threads_never_share_a_block_even_as_the_boost_comes_and_goes():
    run("""
        from concurrent.futures import ThreadPoolExecutor

        shared = []  # A block may be freed by another thread than made it.

        def churn(seed):
            draw = random.Random(seed)
            for _ in range(1500):
                value, size = draw.randrange(1, 256), int(2 ** draw.uniform(15, 22))
                shared.append((block(size, value), value))
                if draw.random() < 0.01:
                    pb.boost(draw.random() < 0.8)
                if len(shared) > 30:
                    tensor, value = shared.pop(draw.randrange(20))
                    size = len(tensor)
                    if draw.random() < 0.2:
                        tensor.resize_(2 * size)
                    assert tensor.data_ptr() % 64 == 0 and tensor[:size].aminmax() == (value, value)

        pb.boost()
        with ThreadPoolExecutor() as pool:
            list(pool.map(churn, range(4)))
        shared.clear()
        assert in_use() == 0
    """)


def test_a_fork_leaves_no_thread_behind_and_both_sides_go_on():
    run("""
        pb.boost()
        kept, alone, done = block(4 * MIB, 7), threads(), []

        def fork():
            if not (child := os.fork()):
                os._exit(int(block(5 * MIB, 2).max() + kept.max() != 9 or block(MIB).max() + kept.zero_().max() != 1))
            assert os.waitpid(child, 0)[1] == 0 and kept.min() == 7

        block(9 * MIB)
        assert threads() == alone + 1
        fork()
        assert threads() == alone

        def churn():
            while not done:
                block(2 * MIB)

        (thread := threading.Thread(target=churn)).start()
        try:
            for _ in range(30):
                fork()
        finally:
            done.append(thread)
    """)


def test_onednn_frees_its_buffers_whoever_gave_them():
    run("""
        made = lambda: [torch.ones(size).to_mkldnn() for size in (10, MIB)]
        early = made()
        pb.boost()
        late, later = made(), made()
        assert in_use() >= 8 * MIB
        del early, late
        pb.boost(False)
        assert later[1].to_dense().sum() == MIB
        del later
        assert in_use() == 0
    """)


def test_the_profiler_and_an_impossible_size_see_no_difference():
    run("""
        def seen():
            with torch.profiler.profile(profile_memory=True) as profile:
                torch.ones(MIB).sin()
            with pytest.raises(RuntimeError, match="can't allocate memory") as refusal:
                torch.empty(2**60, dtype=torch.uint8)
            return [(event.name, event.cpu_memory_usage) for event in profile.events()], str(refusal.value)

        plain = seen()
        pb.boost()
        assert seen() == plain and ("aten::sin", 4 * MIB) in plain[0]
    """)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.sweep
def test_training_gives_the_same_bits_on_dirty_memory(count):
    run(f"torch.set_num_threads({count})", """
        from torch import nn

        def trained():
            torch.manual_seed(0)
            layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.MaxPool2d(2), nn.Dropout()
            model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 63 * 63, 10))
            optimizer = torch.optim.Adam(model.parameters())
            for format in torch.contiguous_format, torch.channels_last:
                block(64 * MIB, 255)
                model(torch.randn(8, 3, 128, 128).to(memory_format=format)).square().mean().backward()
                optimizer.step()
            return model.state_dict()

        plain = trained()
        pb.boost()
        torch.testing.assert_close(trained(), plain, rtol=0, atol=0, check_stride=True)
        assert idle()
    """)  # fmt: skip


@pytest.mark.parametrize("first", ["pb.boost()", "pb.enable_device('npusim')"])
def test_beside_a_plugin_device(first):
    run(first, """
        npu, _ = pb.enable_device("npusim"), pb.boost()
        x = torch.arange(MIB, dtype=torch.float32)
        y = (x.to(npu) + 1).neg()
        assert torch.equal(y.cpu(), -(x + 1)) and in_use() > 4 * MIB
    """)  # fmt: skip
