"""Threads, memory and forks."""

import ctypes
import functools
import operator
import os
import resource
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import Tensor

from .common import attempt, described, formula, fresh, graph, leaves, prepared, scenario, warm_up


def in_threads(function, count=4):
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


@scenario
def threads_with_the_same_layouts():
    def work(number):
        x = torch.full((100, 100), float(number))
        return all((x * x + x).sum(0).eq(100 * (number * number + number)).all() for _ in range(100))

    assert all(in_threads(work))


@scenario
def threads_with_the_same_layouts_and_no_gil():
    def work(number):
        x = torch.full((2,), float(number), requires_grad=True)
        loss = functools.reduce(operator.mul, [torch.ones(2)] * 500, x).dot(x)
        return all(torch.equal(torch.autograd.grad(loss, x, retain_graph=True)[0], 2 * x) for _ in range(100))

    assert all(in_threads(work))


@scenario
def a_mode_holds_in_its_own_thread_only():
    x, y = leaves()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(formula, x, y).result()
        with torch.no_grad(), torch.autocast("cpu"):
            return {"here": formula(x, y), "there": pool.submit(formula, x, y).result()}


@scenario
def concurrent_backward():
    def work(_):
        for _ in range(50):
            (weight * 2 + 1).sum().backward()
            shared.backward(retain_graph=True)

    weight = torch.ones(50, 50, requires_grad=True)
    shared = (weight * weight).sum()
    in_threads(work)
    assert weight.grad.eq(4 * 50 * 4).all()


@scenario
def another_thread_sees_every_edge_during_grad():
    x, y = leaves()
    nodes, value, done = [], x, threading.Event()
    for _ in range(100):
        value = value * y
        nodes.append(value.grad_fn)
    loss = value.sum()

    def work(number):
        try:
            while number == 0 and not done.is_set():
                assert all(edge is not None for node in nodes for edge, _ in node.next_functions)
            for _ in range(30 * number):
                torch.autograd.grad(loss, x, retain_graph=True)
        finally:
            done.set()

    in_threads(work, 2)


@scenario
def another_thread_sees_every_edge_while_a_node_runs():
    """A kernel in Python gives the other thread its turn at the worst moment."""

    def kernel(keys, *args):
        edges.append(pool.submit(lambda: graph(loss.grad_fn)).result())
        return earlier.call_boxed(keys, *args)

    edges, (x, y), pool = [], leaves(), ThreadPoolExecutor(1)
    loss = torch.hypot(x, y).sum()
    library, earlier = torch.library.Library("aten", "IMPL"), torch.library.get_kernel("aten::div.Tensor", "CPU")
    library.impl("div.Tensor", kernel, "CPU", with_keyset=True)
    torch.autograd.grad(loss, x)
    assert edges == [graph(loss.grad_fn)]


@scenario
def long_calls_release_the_gil():
    def tick():
        while True:
            ticks.append(None)
            time.sleep(1e-4)

    def lets_others_run(call):
        deadline = time.monotonic() + 2
        while time.monotonic() < deadline:
            before, _result, after = len(ticks), call(), len(ticks)  # Freeing the result would release it too.
            if after > before:
                return True
            del _result
        return False

    square, column, size = torch.ones(400, 400), torch.ones(1500, 1), 1 << 21
    loss = (square.clone().requires_grad_() @ square).sum()
    calls = {
        "zeros": lambda: torch.zeros(size),
        "ones": lambda: torch.ones(size),
        "full": lambda: torch.full((size,), 2.0),
        "arange": lambda: torch.arange(size),
        "new_zeros": lambda: column.new_zeros(size),
        "matmul": lambda: square @ square,
        "linear": lambda: F.linear(square, square),
        # These have small inputs and a large output.
        "outer product": lambda row=column.T: column @ row,
        "broadcast": lambda row=column.T: column * row,
        "repeat": lambda: column.repeat(1, 1500),
        "backward": lambda: loss.backward(retain_graph=True),
    }
    ticks = []
    for call in calls.values():
        call()
    sys.setswitchinterval(100)  # Now the other thread runs only when this one lets it.
    threading.Thread(target=tick, daemon=True).start()
    assert not (holding := [name for name, call in calls.items() if not lets_others_run(call)]), holding


def assert_flat(work):
    """The first round may fill any cache."""

    def resident():
        with open("/proc/self/statm") as sizes:
            return int(sizes.read().split()[1]) * resource.getpagesize()

    work(0)
    before = resident()
    work(1)
    growth = resident() - before
    sanitised = hasattr(ctypes.CDLL(None), "__asan_init")  # It holds freed memory back.
    assert growth < 2 << 20 or sanitised, f"{growth >> 10} KiB more"


@scenario
def memory_is_flat_over_threads():
    def compute():
        for size in range(1, 17):
            x = torch.ones(size, 64)
            (x * x + 1).sum(0)
        formula(fresh("x", True), fresh("y")).backward()

    def work(turn):
        for _ in range(150 if turn else 10):
            (thread := threading.Thread(target=compute)).start()
            thread.join()

    assert_flat(work)


@scenario
def memory_is_flat_over_shapes():
    base = torch.ones(1 << 17)

    def work(turn):
        for index in range(6000 * turn, 6000 * (turn + 1)):
            x = base.as_strided((2 + index % 5, 2 + index % 7), (index + 8, 1), 0)
            (x * x).sum(0), x.exp()

    assert_flat(work)


@scenario
def no_input_or_output_is_kept_alive():
    warm_up()
    jobs = prepared()
    results = [call(*inputs) for call, inputs in jobs.values()]
    tensors = [*results, *(each for _, inputs in jobs.values() for each in inputs)]
    storages = [weakref.ref(each.untyped_storage()) for each in tensors if isinstance(each, Tensor)]
    del jobs, results, tensors
    assert not any(each() is not None for each in storages)


@scenario
def fork_while_another_thread_computes():
    def compute():
        x, y = leaves()
        formula(x, y).backward()
        return described([x.grad, y.grad])

    def churn():
        while True:
            for size in range(1, 100):
                (torch.ones(size) * 2).sum()

    expected = compute()
    threading.Thread(target=churn, daemon=True).start()
    sys.setswitchinterval(1e-5)
    for _ in range(3):
        if not (child := os.fork()):
            signal.alarm(20)
            os._exit(attempt(compute) != expected)
        assert os.waitpid(child, 0)[1] == 0 and compute() == expected
