"""Plain torch.distributed on the backend "pyboost": what is refused, what is allowed, and its Work."""

import signal
import sys
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as c10d
from torch._subclasses import FakeTensorMode
from torch.distributed import _functional_collectives as functional
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel
from torch.utils import checkpoint

import pyboost.distributed as dist

two, four = pytest.mark.ranks(2), pytest.mark.ranks(4)


def swap(x, sent, expected):
    c10d.all_to_all_single(torch.empty(sum(expected)), x, expected, sent)


DISAGREEMENTS = {  # what rank 0 and rank 1 call, and what the error says
    "collective": (
        c10d.all_reduce,
        lambda x: c10d.broadcast(x, 0),
        "rank 0 called all_reduce.*rank 1 called broadcast",
    ),
    "shape": (c10d.all_reduce, lambda x: c10d.all_reduce(x.view(2, 2)), r"rank 0 .*\(4,\); rank 1 .*\(2, 2\)"),
    "dtype": (c10d.all_reduce, lambda x: c10d.all_reduce(x.view(torch.int32)), "rank 0 .*float32.*rank 1 .*int32"),
    "op": (c10d.all_reduce, lambda x: c10d.all_reduce(x, c10d.ReduceOp.MIN), r"rank 0 .*\(sum\).*rank 1 .*\(min\)"),
    "root": (lambda x: c10d.reduce(x, 0), lambda x: c10d.reduce(x, 1), "rank 0 .*to rank 0; rank 1 .*to rank 1"),
    "sparse": (c10d.all_reduce, lambda x: c10d.all_reduce(x.to_sparse()), "rank 1 called .*sparse"),
    "split": (
        lambda x: swap(x, [1, 3], [1, 2]),
        lambda x: swap(x, [2, 2], [2, 2]),
        r"rank 0 sends \(3,\) to rank 1, which expects \(2,\)\n",
    ),
    "shape of a part": (
        lambda x: c10d.all_to_all(list(torch.empty(2, 1, 2)), list(x.view(2, 1, 2))),
        lambda x: c10d.all_to_all(list(torch.empty(2, 2, 1)), list(x.view(2, 2, 1))),
        r"rank 0 sends \(1, 2\) to rank 1, which expects \(2, 1\); rank 1 sends",
    ),
    "functional": (
        lambda x: functional.all_reduce(x, "sum", c10d.group.WORLD).wait(),
        lambda x: functional.reduce_scatter_tensor(x, "sum", 0, c10d.group.WORLD).wait(),
        "rank 0 called all_reduce.*rank 1 called reduce_scatter",
    ),
}


@two
@pytest.mark.filterwarnings("ignore:.*deprecated:FutureWarning")
@pytest.mark.parametrize("how", ["by name", "by the mark", "given"])
def test_a_disagreement_raises_on_both_ranks_and_harms_nothing(rank, how):
    if how != "given":
        c10d.init_process_group("pyboost" if how == "by name" else "gloo")
    assert c10d.get_backend() == c10d.group.WORLD.name() == ("pyboost" if how == "by name" else "gloo")
    for *calls, words in DISAGREEMENTS.values():
        tensor = torch.ones(4)
        with pytest.raises(dist.MismatchError, match=f"on rank {rank}: the ranks disagree: .*{words}"):
            calls[rank](tensor)
        c10d.all_reduce(tensor)
        assert (tensor == 2).all()
    if rank == 0:
        c10d.send(torch.ones(2), 1)
    else:
        with pytest.raises(dist.MismatchError, match=r"peer sent torch.float32 \(2,\) but the buffer is torch.int32"):
            c10d.recv(torch.ones(2, dtype=torch.int32), 0)


@two
def test_a_scalar_may_be_received_as_a_vector_of_one_and_the_reverse(rank, backend):
    for shapes in ([(), (1,)], [(1,), ()]):
        (c10d.recv if rank else c10d.send)(tensor := torch.full(shapes[rank], 1.0 - rank), 1 - rank)
        assert tensor.item() == 1 and tensor.shape == shapes[rank]


@two
def test_a_gather_into_one_tensor(rank, backend):
    options, whole = c10d.GatherOptions(), torch.zeros(2, 2).t()[: 2 * rank]
    options.rootRank = 1
    c10d.group.WORLD.gather_single(whole, torch.arange(2.0) + 2 * rank, options).wait()
    assert whole.tolist() == [[0, 1], [2, 3]] * rank
    with pytest.raises(ValueError, match=r"must hold 2 times torch.float32 \(3,\)"):
        c10d.group.WORLD.gather_single(whole, torch.ones(3), options).wait()


@two
def test_a_mismatch_in_the_backward_pass_of_ddp_is_an_exception(rank, backend):
    model = DistributedDataParallel(torch.nn.Linear(2, 1))
    loss = model(torch.ones(1, 2)).sum()
    with pytest.raises(RuntimeError, match=r"rank 0 called all_reduce .*; rank 1 called barrier"):
        c10d.barrier() if rank else loss.backward()


@two
def test_work_and_its_future(rank, backend):
    tensor = torch.ones(2)
    if rank == 1:
        c10d.recv(torch.empty(1), 0)
    work = c10d.all_reduce(tensor, async_op=True)
    # The callback waits for a later collective, as PowerSGD's do.
    twice = work.get_future().then(lambda done: c10d.all_reduce(done.value()[0], async_op=True).get_future().wait())
    if rank == 0:
        assert not work.is_completed() and not twice.done()
        with pytest.raises(dist.CommTimeoutError, match="rank 1 did not arrive; the operation is still pending"):
            work.wait(timedelta(milliseconds=10))
        c10d.send(torch.empty(1), 1)
    assert twice.wait()[0] is tensor and tensor.tolist() == [4, 4]
    assert work.wait() and work.is_completed() and work.is_success() and work.result()[0] is tensor

    work = c10d.all_reduce(torch.ones(rank + 1), async_op=True)
    for future in (work.get_future(), work.get_future().then(lambda done: done.value())):
        with pytest.raises(RuntimeError, match="the ranks disagree"):
            future.wait()
    assert not work.is_success() and isinstance(work.exception(), dist.MismatchError)


@four
@pytest.mark.parametrize("n", [1, 1 << 15], ids=["small", "large"])
def test_receives_from_anyone(rank, backend, n):
    group, buffers = c10d.new_group([1, 2, 3]), [torch.zeros(n) for _ in range(4)]
    early = [c10d.irecv(buffer, group=group) for buffer in buffers[:2]] if rank == 1 else []
    c10d.barrier()
    sends = [c10d.isend(torch.full((n,), float(rank)), 1, group) for _ in range(2 * (rank > 1))]
    c10d.barrier()
    assert all(work.wait() for work in early + sends)
    if rank == 1:
        senders = [work._source_rank() + 1 for work in early] + [c10d.recv(b, group=group) for b in buffers[2:]]
        assert senders == [buffer[-1] for buffer in buffers] and sorted(senders) == [2, 2, 3, 3]
        with pytest.raises(dist.PeerError, match="has exited, or destroyed"):
            c10d.recv(buffers[0], group=group)
    elif rank:
        c10d.destroy_process_group(group)


@two
def test_parameters_and_slices_may_be_written_but_not_saved_tensors(rank, backend):
    weight, flat, saved = torch.nn.Parameter(torch.full((2,), rank + 1.0)), torch.ones(2, 2), torch.ones(2)
    c10d.broadcast(weight, 1)
    (c10d.recv if rank else c10d.send)(weight, 1 - rank)
    loss = (weight * flat[0]).sum()
    c10d.all_reduce(flat[1])
    loss.backward()
    assert weight.tolist() == flat[1].tolist() == [2, 2] and weight.grad.tolist() == [1, 1]

    loss = (weight * saved).sum()
    c10d.all_reduce(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@two
def test_a_refused_collective_leaves_a_saved_tensor_usable(backend):
    saved = (weight := torch.zeros(2, requires_grad=True)).exp()
    with pytest.raises(TypeError, match="bxor is not defined"):
        c10d.all_reduce(saved, c10d.ReduceOp.BXOR)
    saved.sum().backward()
    assert weight.grad.tolist() == [1, 1]


@two
def test_a_groups_methods_take_their_keywords_in_any_order(rank, backend):
    group, mine = c10d.group.WORLD, torch.arange(3.0) + 3 * rank
    sizes = {"input_split_sizes": [1, 2], "output_split_sizes": [rank + 1] * 2}
    group.alltoall_base(**sizes, input=mine, output=(got := torch.zeros(2 * rank + 2))).wait()
    assert got.tolist() == ([1, 2, 4, 5] if rank else [0, 3])
    group.reduce(op=c10d.ReduceOp.MAX, root=0, tensor=mine).wait()
    assert mine.tolist() == [3, 4, 5]


@two
def test_the_others_hear_of_a_rank_that_gives_a_method_two_tensors(rank, backend):
    with pytest.raises(ValueError, match="all_reduce on rank 1: it takes one item from each rank, not 2"):
        c10d.group.WORLD.allreduce([torch.ones(1)] * (rank + 1)).wait()


@two
def test_a_saved_tensor_may_be_given_where_this_rank_only_reads_it(rank, backend):
    saved = (weight := torch.zeros(2, requires_grad=True)).exp()
    c10d.broadcast(torch.empty(2) if rank else saved, 0)
    c10d.reduce(torch.ones(2) if rank else saved, 1)
    saved.sum().backward()
    assert weight.grad.tolist() == [1, 1]


@two
@pytest.mark.parametrize("n", [2, 1 << 17], ids=["small", "large"])
def test_selective_checkpointing_may_keep_the_result_of_a_functional_collective(rank, backend, n):
    class Sum(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            total = torch.ops._c10d_functional.all_reduce(x, "sum", c10d.group.WORLD.group_name)
            return torch.ops._c10d_functional.wait_tensor(total)

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    kept = [torch.ops._c10d_functional.all_reduce.default]
    x = torch.full((n,), rank + 1.0, requires_grad=True)
    checkpoint.checkpoint(
        lambda x: Sum.apply(x).square().sum(),
        x,
        use_reentrant=False,
        context_fn=lambda: checkpoint.create_selective_checkpoint_contexts(kept),
    ).backward()
    assert (x.grad == 6).all()


@two
def test_a_graph_may_wait_for_an_eager_collective(rank, backend):
    tensor = torch.ones(1 << 20)
    with functional.allow_inflight_collective_as_graph_input_ctx():
        c10d.all_reduce(tensor, async_op=True)
        assert (torch.ops._c10d_functional.wait_tensor(tensor) == 2).all()

        if rank == 1:  # Rank 0 must get past its calls first.
            c10d.recv(torch.ones(1), 0)
            time.sleep(0.05)
        works = [c10d.all_reduce(tensor[0], async_op=True), (c10d.isend if rank else c10d.irecv)(tensor[1], 1 - rank)]
        if rank == 0:
            tensor[1] = 0
            c10d.send(torch.ones(1), 1)
        works[0].wait()
        assert torch.ops._c10d_functional.wait_tensor(tensor)[:2].tolist() == [4, 2]
        c10d.all_reduce(tensor)
    assert torch._C._distributed_c10d._get_work_registry_size() == 0


@two
def test_ddps_hook_in_cpp_for_float16_gives_plain_gloos_gradients(rank, backend):
    def gradient(group):
        torch.manual_seed(0)
        model = DistributedDataParallel(torch.nn.Linear(3, 1), process_group=group)
        model._register_builtin_comm_hook(c10d.BuiltinCommHookType.FP16_COMPRESS)
        model(torch.rand(2, 3)[rank]).backward()
        return model.module.weight.grad

    assert torch.equal(gradient(None), gradient(c10d.new_group(backend="gloo")))


@two
def test_make_fx_is_refused_a_call_that_it_would_leave_out(rank, backend):
    for call in (lambda x: c10d.all_reduce(x), lambda x: c10d.send(x, 1 - rank), lambda x: c10d.recv(x, 1 - rank)):
        with pytest.raises(ValueError, match="make_fx would leave this call out of its graph"):
            make_fx(call)(torch.ones(2))
    graph = make_fx(lambda x: functional.all_reduce(x, "sum", c10d.group.WORLD) + 1)(torch.ones(2))
    assert graph(torch.full((2,), rank + 2.0)).tolist() == [6, 6]


@two
@pytest.mark.filterwarnings("ignore:Accessing the data pointer of FakeTensor")
def test_a_fake_tensor_is_refused_by_name(backend):
    with FakeTensorMode(), pytest.raises(ValueError, match="the tensor is a fake tensor, so it has no data"):
        c10d.all_reduce(torch.ones(2))


@pytest.fixture
def on_alarm():
    """Runs a handler while this rank waits for the others to join a small collective."""
    before = signal.getsignal(signal.SIGUSR1)

    def on_alarm(handler):
        signal.signal(signal.SIGUSR1, lambda *_: handler())
        threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()

    yield on_alarm
    signal.signal(signal.SIGUSR1, before)


@two
def test_a_signal_handler_may_enter_a_collective_during_another(rank, api, on_alarm):
    first, second = torch.ones(1), torch.full((1,), 3.0)
    if rank == 0:
        on_alarm(lambda: (api.send(torch.ones(1), 1), api.all_reduce(second)))
        api.all_reduce(first)
    else:
        api.recv(torch.ones(1), 0)
        api.all_reduce(first)
        api.all_reduce(second)
    assert (first.item(), second.item()) == (2, 6)


@two
def test_a_signal_handlers_error_interrupts_a_collective(rank, api, on_alarm):
    if rank == 0:
        on_alarm(lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            api.all_reduce(torch.ones(1))
    (api.recv if rank else api.send)(total := torch.ones(1), 1 - rank)
    if rank == 1:
        api.all_reduce(total)
    api.barrier()
    assert total == 1 + rank


@two
def test_a_signal_handler_may_communicate_at_every_line_of_another_call(rank, api):
    side, answers = api.new_group([0, 1]), []

    def handler(*_):
        api.send(torch.ones(1), 1, side)
        api.all_reduce(total := torch.ones(1), group=side)
        answers.append(total.item())

    def interrupt(frame, event, argument):  # A tracer is not traced, so nor is the handler.
        if event == "line" and "devices" in frame.f_code.co_filename and len(answers) < limit:
            signal.raise_signal(signal.SIGUSR1)
        return interrupt

    def serve(more):
        while api.recv(more, 0, side) == 0 and more:
            api.all_reduce(torch.ones(1), group=side)

    calls = [api.all_reduce, lambda x: api.send(x, 1 - rank), lambda x: api.recv(x, 1 - rank)]
    tensor, before = torch.ones(1), signal.signal(signal.SIGUSR1, handler)
    if rank == 1:
        (server := threading.Thread(target=serve, args=[torch.ones(1)])).start()
    try:
        for call in calls:
            limit = len(answers) + 300
            sys.settrace(None if rank else interrupt)
            call(tensor)
    finally:
        sys.settrace(None)
        signal.signal(signal.SIGUSR1, before)
    server.join() if rank else api.send(torch.zeros(1), 1, side)
    assert tensor == 2 and (rank or (len(answers) > 50 and set(answers) == {2}))


@four
def test_a_group_may_be_split(rank, backend):
    members = [rank % 2, rank % 2 + 2]
    assert c10d.group.WORLD.split_group([1 - rank % 2]) is None
    with pytest.raises(ValueError, match=r"cannot take the ranks \[0, 4\]"):
        c10d.group.WORLD.split_group([0, 4])
    half = c10d.group.WORLD.split_group(members)
    half.allreduce(total := torch.tensor(rank)).wait()
    assert (half.rank(), half.size(), total) == (rank // 2, 2, sum(members))
    half.get_group_store().set(f"from {half.rank()}", str(rank))
    assert int(half.get_group_store().get(f"from {1 - half.rank()}")) == members[1 - half.rank()]
    with pytest.raises(dist.MismatchError, match=f"rank {members[1]} called all_reduce"):
        half.allreduce(torch.ones(half.rank() + 1)).wait()
    half.shutdown()


@two
@pytest.mark.parametrize("n", [2, 1 << 17], ids=["small", "large"])
def test_inference_mode(rank, backend, n):
    with torch.inference_mode():
        whole, part, sparse = torch.empty(2 * n), torch.ones(n), torch.ones(2).to_sparse()
        c10d.all_reduce(part, c10d.ReduceOp.AVG)
        c10d.all_gather_single(whole, part)
        c10d.reduce_scatter_single(part, whole)
        c10d.reduce(part, 0)
        c10d.broadcast(part, 0)
        c10d.all_reduce(sparse)
    assert (part == 4).all() and sparse.to_dense().tolist() == [2, 2]


@two
def test_the_result_of_a_functional_collective_may_be_passed_on(backend):
    c10d.all_reduce(total := functional.all_reduce(torch.ones(2), "sum", c10d.group.WORLD))
    assert total.tolist() == [4, 4]


@four
def test_groups_of_some_ranks_in_a_plain_world(rank, plain_gloo):
    c10d.init_process_group("gloo")
    for ranks in ([1, 3], [0, 1, 3]):
        group = c10d.new_group(ranks, backend="pyboost")
        if rank in ranks:
            c10d.all_reduce(total := torch.tensor(rank), group=group)
            assert total == 4
            with pytest.raises(dist.MismatchError, match=r"rank 3 called all_reduce \(sum\) of torch.float32 \(2,\)"):
                c10d.all_reduce(torch.ones(2 if rank == 3 else 1), group=group)


@two
def test_pyboosts_functions_use_the_backends_groups(rank, backend):
    api, group = dist if rank else c10d, c10d.new_group([0, 1])
    assert dist.is_initialized()
    for members in (None, group):
        api.all_reduce(total := torch.ones(1), group=members)
        (api.recv if rank else api.send)(total, 1 - rank, members)
        assert total == 2
    assert sum(thread.name == "pyboost watchdog" for thread in threading.enumerate()) == 1  # One link serves both.
    c10d.barrier()  # A watchdog ends as soon as its peer has left.
    c10d.destroy_process_group()
    assert not dist.is_initialized() and not any(thread.name == "pyboost watchdog" for thread in threading.enumerate())
    for call in (group.barrier, lambda: group.send([total], 1 - rank, 0)):
        with pytest.raises(ValueError, match="the group was destroyed"):
            call()


@two
def test_timeouts_name_the_absent_rank(rank, backend):
    limit = timedelta(seconds=0.05)
    groups = [c10d.new_group() for _ in range(4)]
    groups[2].set_timeout(limit)
    getattr(c10d, "set_timeout", c10d.distributed_c10d._set_pg_timeout)(limit, groups[3])
    if rank == 0:
        for wait in (
            lambda: c10d.monitored_barrier(groups[0], limit),
            lambda: groups[1].allreduce(torch.ones(1), timeout=limit).wait(),
            lambda: c10d.barrier(groups[2]),
            lambda: c10d.barrier(groups[3]),
        ):
            with pytest.raises(dist.CommTimeoutError, match=r"timed out after 0\.05 s: rank 1 did not arrive"):
                wait()
    c10d.barrier()


@two
@pytest.mark.parametrize("all_threads", [False, True])
def test_the_profiler_takes_no_hold_of_our_traffic(rank, api, all_threads):
    """It would write to its records when a transfer ends, which can be after it has freed them."""
    config = torch.profiler._ExperimentalConfig(profile_all_threads=all_threads)
    api.barrier()
    with torch.profiler.profile(experimental_config=config) as profile:
        for size in (1, 1 << 16, 1 << 20):
            api.all_reduce(x := torch.ones(size))
            for sender in (0, 1) * 5:
                (api.send if rank == sender else api.recv)(x, 1 - rank)
        x.sinh()
    names = {event.name for event in profile.events()}
    assert "aten::sinh" in names and [name for name in names if name.startswith("gloo:")] == []
