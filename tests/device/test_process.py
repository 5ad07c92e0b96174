"""Interrupts, forks and exit, and what the device costs in memory."""

import gc
import signal
import sys
import tracemalloc

import pytest
import torch
from processes import run_source

import pyboost as pb
from pyboost.dispatcher import plugins
from pyboost.dispatcher.host_device import Pool

QUEUED = pytest.param("queued", marks=pytest.mark.sweep)


def enabled(name):
    return f"""
        import _thread, os, signal, sys, threading, time, pytest, torch, pyboost as pb
        from queued_device import enable

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A test run in the background has it ignored.
        device = enable({name!r})
        x = torch.ones(2, 4, device=device)

        def interrupt(work, after):
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
                deadline = time.monotonic() + 20
                while time.monotonic() < deadline:
                    work()

        def in_a_child(work):
            if not (child := os.fork()):
                signal.alarm(60)
                try:
                    work()
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
        """


@pytest.mark.parametrize("caches", [False, True])
def test_no_python_runs_when_a_tensor_dies(npu, caches, monkeypatch):
    """A Ctrl-C that landed there would be lost."""
    monkeypatch.setattr(plugins.enabled["npusim"], "caches_memory", caches)
    x, ran = torch.ones(3, device=npu), []
    tensors = [x * x, x + 1, x + 1, x.new_empty(0).resize_(9)]
    tensors[1].cpu()
    before = torch.npusim.memory_allocated()
    gc.disable()
    sys.setprofile(lambda frame, event, argument: event == "call" and ran.append(frame.f_code))
    tensors.clear()
    sys.setprofile(None)
    gc.enable()
    assert ran == [] and torch.npusim.memory_allocated() <= before - 72
    torch.npusim.empty_cache()


def test_ctrl_c_at_any_moment_leaves_the_count_of_bytes_right():
    memory = Pool("npusim", 100)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)  # SIGALRM is pytest-timeout's.
    for _ in range(60):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 1e-3)
            while True:
                memory.take(8)
    signal.signal(signal.SIGVTALRM, previous)
    assert memory.used == 0


@pytest.mark.parametrize("name", ["npusim", QUEUED])
def test_interrupts_a_fork_and_exit(name):
    at_exit = """
        import atexit
        atexit.register(lambda: print((x + 1).sum().item(), torch.ops.pyboost.Mul(x, x).sum().item()))
        """
    program = f"""
        model = torch.nn.Linear(4, 4).to(device)
        step = lambda: (model(x) * x).sum().backward()
        step()
        before = torch.accelerator.memory_allocated()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        for attempt in range(100):
            interrupt(step, 0.002 + attempt * 1e-5)
        interrupt(lambda: time.sleep(30), 0.01)

        class BufferOfAPlugin:
            def __del__(self):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            BufferOfAPlugin()
            time.sleep(0)

        def child():
            for use in lambda: x * x, lambda: x + 1, x.cpu, lambda: x.new_empty(1), torch.accelerator.synchronize:
                if {name == "queued"}:
                    with pytest.raises(pb.PyboostError, match="fork"):
                        use()
                else:
                    use()
            torch.manual_seed(0)
            pb.mul(torch.ones(1, requires_grad=True), 2).backward()

        in_a_child(child)

        class UsedAtTeardown:
            def __del__(self, x=x):  # It may raise, but must not abort.
                (x.view(-1) * 2).tolist()

        last = UsedAtTeardown()
        step()  # torch keeps the gradients of an interrupted backward pass until the next.
        import gc; gc.collect()
        assert torch.accelerator.memory_allocated() == before
        """
    assert run_source(at_exit + enabled(name) + program) == "16.0 8.0\n"


@pytest.mark.sweep
def test_a_device_may_declare_that_it_survives_a_fork():
    declared = """
        import opaque_device
        opaque_device.Opaque.synchronize, opaque_device.Opaque.survives_fork = lambda self: None, True
        """
    run_source(declared + enabled("opaque") + "in_a_child(lambda: (x + 1).cpu())")


@pytest.mark.sweep
def test_ctrl_c_while_many_tensors_are_freed():
    program = """
        tensors = [x * x for _ in range(1000)] + [x + 1 for _ in range(100_000)]
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            tensors.clear()
            time.sleep(30)
        tensors.clear()
        assert torch.accelerator.memory_allocated() == x.nbytes
        """
    run_source(enabled("npusim") + program)


@pytest.mark.sweep
@pytest.mark.timeout(600)
@pytest.mark.long
def test_a_thousand_forks_beside_a_busy_thread():
    program = """
        def work():
            with pb.profile():
                (x * x + 1).cpu().pin_memory()
            (x + 1).cpu()

        def keep_busy():
            while not done:
                work()

        torch.set_num_threads(1)
        work()
        sys.setswitchinterval(1e-5)
        done = False
        (busy := threading.Thread(target=keep_busy)).start()
        try:
            for _ in range(1000):
                in_a_child(work)
        finally:
            done = True
        """
    run_source(enabled("npusim") + program, timeout=590)


@pytest.mark.sweep
def test_a_jupyter_kernel_survives_a_hundred_interrupts(tmp_path, monkeypatch):
    from jupyter_client.manager import start_new_kernel

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, client = start_new_kernel(kernel_name="python3", startup_timeout=120)

    def run(cell, on_output=lambda message: None):
        return client.execute_interactive(cell, timeout=120, output_hook=on_output, stop_on_error=False)["content"]

    def interrupt_once_started(message):
        if message["msg_type"] == "stream" and "started" in message["content"]["text"]:
            manager.interrupt_kernel()

    setup = """
import torch, pyboost as pb
get_ipython().run_line_magic("xmode", "Minimal")
device = pb.enable_device("npusim")
model, x = torch.nn.Linear(4, 4).to(device), torch.ones(2, 4, device=device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def step():
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
step()
"""
    try:
        assert run(setup)["status"] == "ok"
        for _ in range(100):
            reply = run("print('started', flush=True)\nwhile True: step()", interrupt_once_started)
            assert reply["ename"] == "KeyboardInterrupt", reply
        assert run("for _ in range(200): step()\nassert model(x).abs().max() < 0.1")["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_million_events_take_at_most_160_mib(npu):
    x = torch.ones(1, device=npu)
    with pb.profile() as profile:
        x * x, x + x
        tracemalloc.start()
        for _ in range(250):
            x * x, x + x
    with_events = tracemalloc.get_traced_memory()[0]
    count = len(profile.events)
    del profile
    each = (with_events - tracemalloc.get_traced_memory()[0]) / count
    tracemalloc.stop()
    assert 50 < each <= 160 * 2**20 / 1e6


@pytest.mark.sweep
def test_a_large_product_takes_little_more_than_its_output():
    program = """
        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024

        x * x
        x = torch.ones(1 << 24, device=device)
        before = peak()
        x * x
        assert 0.5 < (peak() - before) / x.nbytes <= 1.3
        """
    run_source(enabled("npusim") + program, PYBOOST_SANITIZE="0")
