import gc
import random
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch

import pyboost as pb
import pyboost.distributed as dist
from pyboost.devices.distributed.transport import wire

pytestmark = pytest.mark.ranks(2)
before_its_wait = pytest.mark.ranks(2, shake=False)  # For a test that reads or writes too early on purpose.

# float32 elements: one frame, an offer that holds its bytes, and one that does not
SMALL, MEDIUM, LARGE = 4, 1 << 15, 1 << 19
WORLD = "mccl_world_group"
each_size = pytest.mark.parametrize("n", [SMALL, MEDIUM, LARGE], ids=["small", "medium", "large"])
DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
]


def ramp(n):
    return torch.arange(n, dtype=torch.float32)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_every_dtype_and_shape_arrives_bit_for_bit(rank):
    for dtype in DTYPES:
        for shape in [(), (0,), (2, 0, 3), (3, 5), (1,) * 30, (65536 // dtype.itemsize,), (70001,)]:
            sent = (torch.arange(torch.Size(shape).numel()) % 7).reshape(shape).to(dtype)
            if rank == 0:
                dist.send(sent, 1)
                dist.isend(sent, 1).wait()
                continue
            first, second = torch.ones(shape).to(dtype), torch.ones(shape).to(dtype)
            assert dist.recv(first, 0) == 0
            assert dist.irecv(second, 0).wait() is True
            for got in (first, second):
                assert torch.equal(got.reshape(-1).view(torch.uint8), sent.reshape(-1).view(torch.uint8))


@pytest.mark.parametrize("posted_first", [True, False])
@pytest.mark.parametrize(
    ("sent", "shape", "dtype"),
    [
        ((4,), (2,), torch.float32),
        ((4,), (8,), torch.float32),
        ((4,), (4,), torch.int32),
        ((4,), (2, 2), torch.float32),
        ((0,), (1,), torch.float32),
        ((4,), (LARGE,), torch.float32),
        ((MEDIUM,), (MEDIUM,), torch.int32),
        ((LARGE,), (2,), torch.float32),
        ((LARGE,), (LARGE + 1,), torch.float32),
        ((LARGE,), (LARGE,), torch.int32),
        ((LARGE, 2), (2, LARGE), torch.float32),
    ],
)
def test_a_mismatch_shows_both_sides_and_harms_nothing(rank, sent, shape, dtype, posted_first):
    if rank == 0:
        if posted_first:
            dist.barrier()
        handles = [dist.isend(torch.ones(sent), 1, tag=7), dist.isend(ramp(LARGE), 1, tag=7)]
        if not posted_first:
            dist.barrier()
        assert all(handle.wait() for handle in handles)
        return
    buffer, following = torch.full(shape, 9, dtype=dtype), torch.empty(LARGE)
    if not posted_first:
        dist.barrier()
    handle = dist.irecv(buffer, 0, tag=7)
    if posted_first:
        dist.barrier()
    for _ in range(2):
        with pytest.raises(dist.MismatchError) as caught:
            handle.wait()
        assert str(caught.value).splitlines()[0] == (
            f"recv on rank 1, peer 0, tag 7: peer sent torch.float32 {sent} but the buffer is {dtype} {shape}"
        )
    assert isinstance(caught.value, pb.PyboostError) and isinstance(caught.value, (ValueError, RuntimeError))
    assert (buffer == 9).all()
    dist.recv(following, 0, tag=7)
    assert torch.equal(following, ramp(LARGE))


@each_size
def test_strided_tensors_work_at_both_ends(rank, device, n):
    source = ramp(3 * n).reshape(n, 3).to(device)
    views = [source[:, 1], source.t(), source[0, :1].expand(n)]
    if rank == 0:
        for view in views:
            dist.isend(view, 1).wait()
        return
    for view in views:
        frame = torch.full((*view.shape, 2), -1.0).to(device)
        dist.irecv(frame[..., 0], 0).wait()
        assert torch.equal(frame[..., 0].cpu(), view.cpu())
        assert (frame[..., 1].cpu() == -1).all()


@each_size
def test_lazy_conjugates_and_negations_are_resolved(rank, n):
    values = torch.complex(ramp(n), ramp(n) + 1)
    if rank == 0:
        for tensor in (values.conj(), values, values[:1].conj().imag):
            pb.OpRunner("DistCommIsend")(tensor, 1, WORLD, 0, False)  # torch's function refuses a lazy conjugate.
        return
    plain, lazy, negated = torch.empty_like(values), torch.empty_like(values).conj(), torch.empty(1)
    for buffer in (plain, lazy, negated):
        pb.OpRunner("DistCommIrecv")(buffer, 0, 0, WORLD, False)
    assert torch.equal(plain, values.conj().resolve_conj())
    assert torch.equal(lazy.resolve_conj(), values)
    assert negated.item() == -1


@each_size
def test_a_complex_tensor_passes_between_an_op_and_a_function(rank, api, n):
    values = torch.complex(ramp(n), ramp(n) + 1)
    if rank == 0:
        pb.OpRunner("DistCommIsend")(values, 1, WORLD, 0, False)
        return
    api.recv(buffer := torch.zeros_like(values), 0)
    assert torch.equal(buffer, values)


def test_receives_from_one_peer_and_from_any_are_served_in_their_order(rank, api):
    buffers = [torch.zeros(1) for _ in range(4)]
    handles = [api.irecv(buffer, src) for buffer, src in zip(buffers, [0, None, None, 0], strict=True)] if rank else []
    api.barrier()
    for value in () if rank else range(4):
        api.send(torch.full((1,), float(value)), 1)
    assert all(handle.wait() for handle in handles) and (not rank or torch.cat(buffers).tolist() == [0, 1, 2, 3])


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise NotImplementedError


def test_bad_calls_are_refused_before_anything_is_sent(rank):
    peer, good, freed = 1 - rank, torch.ones(2), torch.ones(2)
    freed.untyped_storage().resize_(0)
    for function in (dist.isend, dist.irecv, dist.send, dist.recv):
        for arguments, tag, kind, words in [
            ((good, rank), 0, ValueError, f"on rank {rank}, peer {rank}, tag 0: the peer is this rank itself"),
            ((good, 2), 0, ValueError, f"on rank {rank}, peer 2, tag 0: .*(out of range|not in the group)"),
            ((good, -1), 0, ValueError, "peer -1"),
            ((good, 99), 0, ValueError, "peer 99"),
            ((good, "1"), 0, TypeError, "must be an int"),
            ((good, peer), -1, ValueError, "tag -1: the tag must be"),
            ((good, peer), 2**31, ValueError, "tag 2147483648"),
            ((good, peer), 1.5, TypeError, "tag"),
            ((torch.ones(2, device="meta"), peer), 0, ValueError, "meta"),
            ((good.to_sparse(), peer), 0, TypeError, "sparse"),
            ((torch.Tensor._make_wrapper_subclass(Wrapper, (2,)), peer), 0, TypeError, "wrapper"),
            ((freed, peer), 0, ValueError, "freed"),
        ]:
            with pytest.raises(kind, match=words) as caught:
                function(*arguments, tag=tag)
            assert isinstance(caught.value, pb.PyboostError)
    for overlapping in (
        torch.ones(1).expand(3),
        torch.ones(5).unfold(0, 3, 1),
        torch.ones(99).as_strided((3, 4), (6, 4)),
    ):
        with pytest.raises(ValueError, match="overlap"):
            dist.irecv(overlapping, peer)

    interleaved = torch.zeros(9).as_strided((3, 2), (2, 3))  # Its rows interleave, but nothing is shared.
    handle = dist.irecv(interleaved, peer, tag=2**31 - 1)
    dist.send(ramp(6).reshape(3, 2), peer, tag=2**31 - 1)
    handle.wait()
    assert torch.equal(interleaved, ramp(6).reshape(3, 2))


def test_a_receive_from_anyone_returns_the_sender(rank):
    buffer = torch.zeros(2)
    if rank == 1:
        dist.send(ramp(2), 0)
    else:
        assert dist.recv(buffer) == 1
        assert buffer.tolist() == [0, 1]


def test_one_tag_is_first_in_first_out(rank):
    sizes = [LARGE // 8 if index % 100 == 0 else 1 for index in range(3000)]
    if rank == 0:
        handles = [dist.isend(torch.full((n,), index), 1) for index, n in enumerate(sizes)]
        assert all(handle.wait() for handle in handles)
        return
    for index, n in enumerate(sizes):
        buffer = torch.empty(n, dtype=torch.int64)
        dist.recv(buffer, 0)
        assert (buffer == index).all()


@each_size
def test_tags_may_be_received_out_of_order(rank, n):
    if rank == 0:
        handles = [dist.isend(ramp(n) + tag, 1, tag=tag) for tag in range(5)]
        assert all(handle.wait() for handle in handles)
        return
    for tag in [3, 0, 4, 2, 1]:
        buffer = torch.empty(n)
        dist.recv(buffer, 0, tag=tag)
        assert torch.equal(buffer, ramp(n) + tag)


@each_size
@before_its_wait
def test_dropped_handles_and_tensors_still_deliver(rank, n):
    if rank == 0:
        for index in range(3):
            dist.isend(ramp(n) + index, 1)
        gc.collect()
        dist.barrier()
    else:
        dist.barrier()
        matrix = torch.zeros(n, 3)
        for index in range(3):
            dist.irecv(matrix[:, index], 0)
        eventually(lambda: torch.equal(matrix, ramp(n)[:, None] + ramp(3)))
    dist.barrier()


def test_a_barrier_completes_the_messages_before_it(rank):
    buffer = torch.zeros(16 * LARGE)
    if rank == 0:
        dist.isend(buffer + 1, 1)
    else:
        dist.irecv(buffer, 0)
    dist.barrier()
    assert buffer[-1] == rank


def test_a_failure_that_nobody_waited_for_is_reported(rank):
    if rank == 0:
        dist.send(ramp(4), 1)
    dist.barrier()
    if rank == 1:
        with pytest.warns(RuntimeWarning, match=r"nobody waited.*peer sent torch.float32 \(4,\)"):
            dist.irecv(torch.empty(2), 0)
            gc.collect()


@each_size
def test_a_finished_call_keeps_no_tensor_alive(rank, n):
    tensor = ramp(n)
    reference = weakref.ref(tensor.untyped_storage())
    (dist.irecv if rank else dist.isend)(tensor, 1 - rank).wait()
    del tensor
    eventually(lambda: reference() is None)


@pytest.mark.parametrize("change", ["fill", "resize"])
@before_its_wait
def test_a_small_send_is_a_snapshot(rank, change):
    tensor = ramp(SMALL) if rank == 0 else torch.empty(SMALL)
    if rank == 0:
        handle = dist.isend(tensor, 1)
        tensor.fill_(-1) if change == "fill" else tensor.resize_(LARGE)
    dist.barrier()
    (handle if rank == 0 else dist.irecv(tensor, 0)).wait()
    assert rank == 0 or torch.equal(tensor, ramp(SMALL))


@pytest.mark.parametrize("change", ["fill", "resize", "free"])
@before_its_wait
def test_changing_a_large_send_raises_at_both_ends(rank, change):
    tensor = ramp(LARGE) if rank == 0 else torch.zeros(LARGE)
    if rank == 0:
        handle = dist.isend(tensor, 1, tag=3)
        {
            "fill": lambda: tensor.fill_(-1),
            "resize": lambda: tensor.resize_(4 * LARGE),
            "free": lambda: tensor.untyped_storage().resize_(0),
        }[change]()
    dist.barrier()
    with pytest.raises(dist.CommError, match=f"rank {rank}, peer {1 - rank}, tag 3: .*modified in place"):
        (handle if rank == 0 else dist.irecv(tensor, 0, tag=3)).wait()
    assert rank == 0 or not tensor.any()
    dist.barrier()


@before_its_wait
def test_changing_a_medium_send_raises_for_the_sender_and_the_old_values_arrive(rank):
    tensor = ramp(MEDIUM) if rank == 0 else torch.zeros(MEDIUM)
    if rank == 0:
        handle = dist.isend(tensor, 1)
        tensor.fill_(-1)
        assert not handle.is_completed()
    dist.barrier()
    if rank == 0:
        with pytest.raises(dist.CommError, match="modified in place"):
            handle.wait()
    else:
        dist.recv(tensor, 0)
        assert torch.equal(tensor, ramp(MEDIUM))


@pytest.mark.parametrize("n", [MEDIUM, LARGE], ids=["medium", "large"])
def test_a_send_that_was_called_off_is_never_delivered(rank, n):
    group, buffer = dist.new_group(timeout=timedelta(seconds=0.05 if rank == 0 else 30)), torch.zeros(n)
    if rank == 0:
        with pytest.raises(dist.CommTimeoutError, match="rank 1 has not received the message"):
            dist.send(ramp(n), 1, group)
    dist.barrier()
    if rank == 1:
        with pytest.raises(dist.CommError, match="the send failed on the peer: its wait had timed out"):
            dist.recv(buffer, 0, group)
        assert not buffer.any()
    dist.barrier()


def test_a_change_is_reported_even_if_the_bytes_have_left(rank):
    tensor = ramp(LARGE)
    handle = (dist.irecv if rank else dist.isend)(tensor, 1 - rank)
    if rank == 1:
        handle.wait()
    dist.barrier()
    if rank == 0:
        tensor.add_(1)  # From outside, this cannot be told from a slow write that began earlier.
        with pytest.raises(dist.CommError, match="modified in place"):
            handle.wait()


@before_its_wait
def test_a_large_send_is_not_copied(rank):
    tensor = torch.zeros(LARGE)
    if rank == 0:
        handle = dist.isend(tensor, 1)
        tensor.numpy()[:] = 5  # A write that torch cannot see reaches the peer only if there is no copy.
    dist.barrier()
    (handle if rank == 0 else dist.irecv(tensor, 0)).wait()
    assert (tensor == 5).all()


def test_rows_of_one_buffer_may_come_and_go_together(rank):
    halo = torch.full((3, LARGE), float(rank))
    handles = [dist.isend(halo[0], 1 - rank), dist.irecv(halo[2], 1 - rank)]
    halo[1] = 7
    assert all(handle.wait() for handle in handles)
    assert halo[:, -1].tolist() == [rank, 7, 1 - rank]


def test_a_buffer_freed_after_it_was_posted_is_not_written(rank):
    if rank == 1:
        buffer = torch.empty(SMALL)
        handle = dist.irecv(buffer, 0)
        buffer.untyped_storage().resize_(0)
    dist.barrier()
    if rank == 0:
        dist.send(ramp(SMALL), 1)
        return
    with pytest.raises(ValueError, match="freed"):
        handle.wait()


@each_size
def test_polling_turns_true_and_waiting_twice_returns(rank, n):
    tensor = ramp(n) if rank == 0 else torch.zeros(n)
    if rank == 1:
        handle = dist.irecv(tensor, 0)
        assert not handle.is_completed()
        assert "pending" in repr(handle)
    dist.barrier()
    if rank == 0:
        handle = dist.isend(tensor, 1)
    eventually(handle.is_completed)
    assert torch.equal(tensor, ramp(n))
    assert handle.wait() and handle.wait() and handle.wait(timedelta(0)) and handle.is_completed()


@each_size
def test_an_expired_wait_leaves_the_op_pending(rank, n):
    tensor = ramp(n) if rank == 0 else torch.zeros(n)
    if rank == 1:
        handle = dist.irecv(tensor, 0, tag=5)
        for timeout in (timedelta(milliseconds=20), 0.02):
            with pytest.raises(TimeoutError, match=r"recv on rank 1, peer 0, tag 5: timed out .* still pending"):
                handle.wait(timeout)
        for timeout, kind in [(-1, ValueError), ("soon", TypeError), (float("nan"), ValueError)]:
            with pytest.raises(kind, match="timeout must"):
                handle.wait(timeout)
    dist.barrier()
    (dist.isend(tensor, 1, tag=5) if rank == 0 else handle).wait()
    assert torch.equal(tensor, ramp(n))


@before_its_wait
def test_a_large_transfer_goes_on_while_both_ranks_do_something_else(rank):
    tensor = torch.full((4 * LARGE,), 1.0 - rank)
    handle = (dist.irecv if rank else dist.isend)(tensor, 1 - rank)
    eventually(lambda: tensor[-1] == 1)
    dist.barrier()
    handle.wait()


def test_both_ranks_may_send_small_messages_first(rank):
    for index in range(100):
        dist.send(ramp(16384) + index, 1 - rank)
    for index in range(100):
        buffer = torch.empty(16384)
        dist.recv(buffer, 1 - rank)
        assert torch.equal(buffer, ramp(16384) + index)


def test_a_sender_far_ahead_is_held_back(rank, monkeypatch):
    monkeypatch.setattr(wire, "BACKLOG", 1 << 20)
    if rank == 0:
        handles = [dist.isend(ramp(16384) + index, 1) for index in range(40)]
        assert [handle.is_completed() for handle in handles] == [True] * 16 + [False] * 24
    dist.barrier()
    if rank == 1:
        for index in range(40):
            buffer = torch.empty(16384)
            dist.recv(buffer, 0)
            assert torch.equal(buffer, ramp(16384) + index)
    dist.barrier()
    if rank == 0:
        assert all(handle.wait() for handle in handles)
        assert dist.isend(ramp(1), 1).is_completed()
    else:
        dist.recv(torch.empty(1), 0)


@each_size
def test_autograd_notices_a_receive(rank, device, n):
    if rank == 0:
        dist.send(torch.full((n,), 100.0, requires_grad=True), 1)
        dist.send(ramp(n), 1)
        return
    weight, saved = torch.ones(n).to(device).requires_grad_(), torch.full((n,), 3.0).to(device)
    loss = (weight * saved).sum()
    dist.recv(saved, 0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    dist.recv(weight, 0)
    assert torch.equal(weight.detach().cpu(), ramp(n)) and weight.is_leaf


@each_size
def test_inference_tensors(rank, n):
    with torch.inference_mode():
        matrix = torch.zeros(n, 2)
        handle = dist.irecv(matrix[:, 0], 1 - rank)
        dist.isend(ramp(n), 1 - rank).wait()
    handle.wait()
    assert torch.equal(matrix[:, 0], ramp(n))


def test_many_threads_at_once(rank):
    def converse(tag):
        sizes = random.Random(tag)
        for turn in range(40):
            n = sizes.choice([1, 100, 20000])
            buffer = torch.empty(n)
            handles = [dist.irecv(buffer, 1 - rank, tag=tag), dist.isend(ramp(n) + turn * tag, 1 - rank, tag=tag)]
            assert all(handle.wait() for handle in handles)
            assert torch.equal(buffer, ramp(n) + turn * tag)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(converse, range(6)))
        shared = dist.irecv(torch.empty(1), 1 - rank)
        waits = [threads.submit(shared.wait) for _ in range(4)]
        dist.send(ramp(1), 1 - rank)
        assert all(wait.result() for wait in waits)


def test_pending_calls_take_no_threads(rank):
    before = threading.active_count()
    handles = [(dist.irecv if rank else dist.isend)(torch.ones(20000), 1 - rank, tag=tag) for tag in range(200)]
    assert threading.active_count() <= before + 1
    assert all(handle.wait() for handle in handles)
