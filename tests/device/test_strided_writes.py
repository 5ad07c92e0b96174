"""A write touches only the tensor's own elements, so threads may each write their part of one storage."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import primitive_kernels
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from registry_fixtures import bare, opaque, restored_registry  # noqa: F401

import pyboost as pb
import pyboost.distributed as dist
from pyboost.dispatcher import plugins
from pyboost.dispatcher.call.controls import intercepting

WRITES = {
    "add_": lambda view: view.add_(1),
    "fill_": lambda view: view.fill_(3),
    "from the host": lambda view: view.copy_(torch.arange(view.numel()).view(view.shape)),
    "within the device": lambda view: view.copy_(view + 1),
    "out": lambda view: torch.neg(view.clone(), out=view),
}


@pytest.fixture(params=["no kernels", "a copy kernel"])
def place(request, opaque):  # noqa: F811
    primitive_kernels.register("npusim", ["PrimCopy"] if request.param == "a copy kernel" else [])
    yield opaque
    torch.npusim.empty_cache()


@pytest.fixture
def writes(monkeypatch):
    """The buffer and the range of bytes of each."""
    device, seen = plugins.enabled["npusim"], []
    write = device.write

    def spy(buffer, offset, data):
        seen.append((buffer, range(offset, offset + data.nbytes)))
        write(buffer, offset, data)

    monkeypatch.setattr(device, "write", spy)
    return seen


def in_two_threads(work, parts):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(work, parts))
    finally:
        sys.setswitchinterval(interval)


@settings(max_examples=60)
@given(
    st.tuples(*[st.builds(slice, st.integers(0, 2), st.integers(3, 8), st.integers(1, 3))] * 3),
    st.permutations(range(3)),
    st.sampled_from(list(WRITES)),
    st.sampled_from([torch.int8, torch.float32, torch.complex64]),
    st.booleans(),
)
def test_only_the_elements_of_a_view_are_written(place, writes, slices, order, name, dtype, conjugates):
    def view_of(x):
        return (x.conj() if conjugates else x)[slices].permute(order)

    expected = torch.arange(512).view(8, 8, 8).to(dtype) * (1 + 1j if dtype.is_complex else 1)
    x = expected.to(place)
    writes.clear()
    WRITES[name](view_of(expected)), WRITES[name](view_of(x))
    assert torch.equal(x.cpu(), expected)
    own, buffer = set(view_of(torch.arange(512).view(8, 8, 8)).flatten().tolist()), plugins.enabled["npusim"].buffer(x)
    assert {byte // dtype.itemsize for target, span in writes if target is buffer for byte in span} <= own


@pytest.mark.parametrize("view_of", [lambda x: x[:1, ::2].expand(3, 100), lambda x: x.unfold(1, 3, 2), torch.diagonal])
def test_a_view_whose_elements_overlap_can_be_filled(place, view_of):
    x, expected = torch.zeros(40, 200, device=place), torch.zeros(40, 200)
    view_of(x).fill_(1), view_of(expected).fill_(1)
    assert torch.equal(x.cpu(), expected)


@pytest.mark.parametrize("add", [lambda column: column.add_(1), lambda column: column.copy_(column.cpu() + 1)])
def test_two_threads_each_keep_their_column(place, add):
    x = torch.zeros(200, 2, device=place)
    in_two_threads(lambda column: [add(column) for _ in range(100)], x.unbind(1))
    assert x.cpu().unique().tolist() == [100]


def test_a_write_for_each_row_or_one_for_all_if_the_device_can_copy(opaque, writes):  # noqa: F811
    x = torch.zeros(100, 50, device=opaque)
    for kernels, count in ([], 100), (["PrimCopy"], 1):
        primitive_kernels.register("npusim", kernels)
        writes.clear()
        x[:, :20].tanh_()
        assert len(writes) == count and sum(len(span) for _, span in writes) == 100 * 20 * 4


@pytest.mark.parametrize(
    "add",
    [
        lambda x, rows: x.index_put_((rows,), x[rows] + 1),
        lambda x, rows: x.index_add_(0, rows, torch.ones_like(x[rows])),
        lambda x, rows: x[:, 0].scatter_add_(0, rows, torch.ones_like(x[rows, 0])),
    ],
)
def test_two_threads_each_keep_the_rows_that_they_index(opaque, add):  # noqa: F811
    x = torch.zeros(6, 2, device=opaque)
    in_two_threads(lambda rows: [add(x, rows) for _ in range(100)], torch.tensor([[0, 1, 4], [2, 3, 5]]).to(opaque))
    assert x[:, 0].tolist() == [100] * 6


def mask_of(x, rows):
    return torch.zeros_like(x, dtype=torch.bool).index_fill(0, rows, True)


SCATTERS = {
    "index_put_": lambda x, rows: x.index_put_((rows,), x[rows] + 1),
    "index_put_, folding axes": lambda x, rows: x.index_put_((rows, rows % 2), x[rows, 0] + 1),
    "index_put_, adding": lambda x, rows: x.index_put_((rows,), torch.ones_like(x[rows]), accumulate=True),
    "index_add_": lambda x, rows: x.index_add_(0, rows, torch.ones_like(x[rows])),
    "index_copy_": lambda x, rows: x.index_copy_(0, rows, x[rows] + 1),
    "index_fill_": lambda x, rows: x.index_fill_(0, rows - len(x), 50),
    "index_reduce_": lambda x, rows: x.index_reduce_(0, rows, x[rows] + 1, "amax"),
    "scatter_": lambda x, rows: x.scatter_(0, rows[:, None], 50),
    "scatter_add_": lambda x, rows: x.scatter_add_(0, rows[:, None], torch.ones_like(x)),
    "scatter_reduce_": lambda x, rows: x.scatter_reduce_(0, rows[:, None], torch.ones_like(x), "mean"),
    "masked_fill_": lambda x, rows: x.masked_fill_(mask_of(x, rows), 50),
    "masked_scatter_": lambda x, rows: x.masked_scatter_(mask_of(x, rows), torch.ones_like(x)),
    "put_": lambda x, rows: x.put_(rows * 2, x[rows, 0] + 1),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", SCATTERS)
def test_a_rule_keeps_what_another_thread_writes_meanwhile(opaque, name, dtype):  # noqa: F811
    """Before each kernel of the call, the test counts up in an element that the call is not to write."""
    primitive_kernels.register("npusim")
    device, rows = plugins.enabled["npusim"], torch.tensor([4, 0, 1])
    expected = torch.arange(24, dtype=dtype).view(4, 6)
    x, counts = expected.to(opaque), itertools.count(1)
    other = torch.frombuffer(device.buffer(x).data, dtype=dtype)[9:10].zero_()

    def count_up(op, kernel, args, run):
        other.add_(1), next(counts)
        return run()

    with intercepting(count_up), pb.fallback_policy("error"), ThreadPoolExecutor(1) as pool:
        pool.submit(SCATTERS[name], x[1::2].t(), rows.to(opaque)).result()
    SCATTERS[name](expected[1::2].t(), rows)
    expected[1, 3] = next(counts) - 1
    assert expected[1, 3] > 0 and torch.equal(x.cpu(), expected)
    torch.npusim.empty_cache()


@pytest.mark.sweep
@pytest.mark.ranks(2)
def test_a_message_lands_in_one_column_while_another_is_updated(rank, opaque, writes):  # noqa: F811
    x = torch.zeros(500, 2, device=opaque)
    for turn in range(1, 21):
        if rank == 0:
            dist.send(torch.full((500,), float(turn)), 1)
            continue
        writes.clear()
        arrival = dist.irecv(x[:, 0], 0)
        for _ in range(5):
            x[:, 1].add_(1)
        arrival.wait()
        assert x.cpu().unique(dim=0).tolist() == [[turn, 5 * turn]]
        assert sum(len(span) for _, span in writes) == 6 * 500 * 4
