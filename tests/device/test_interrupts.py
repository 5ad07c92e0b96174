"""What a signal handler raises reaches the program as it is, wherever it lands."""

import functools
import inspect
import itertools
import signal
import sys

import primitive_kernels
import pytest
import torch
from processes import run_source
from registry_fixtures import bare, opaque, restored_registry  # noqa: F401

import pyboost as pb
from pyboost.dispatcher.decompose import aten_infer, expected
from pyboost.dispatcher.signals import is_interrupt, suppress


def with_names(number, frame):
    raise ValueError


def deleting_them(number, frame):
    del number, frame
    raise ValueError


def only_once(number, frame):
    signal.signal(number, signal.SIG_DFL)
    raise ValueError


class Handler:
    def __call__(self, *given):
        int("no number")


@pytest.fixture
def handle():
    before = signal.getsignal(signal.SIGUSR1)
    yield functools.partial(signal.signal, signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("handler", [with_names, deleting_them, only_once, Handler(), functools.partial(Handler(), 1)])
def test_any_handlers_exception_is_told_from_a_failure(handler, handle):
    handle(handler)
    with pytest.raises(ValueError) as caught, suppress(ValueError):
        signal.raise_signal(signal.SIGUSR1)
    assert is_interrupt(caught.value)
    with suppress(ValueError):
        with_names(1, None)


CALLS = {
    "a rule": lambda x: x.softmax(0),
    "a draw": lambda x: torch.native_dropout(x, 0.0, True)[0],
    "a fallback": lambda x: x.clone()[::2].lgamma_(),
    "an op of pyboost's": lambda x: pb.silu(x),
}


@pytest.mark.parametrize("points", [25, pytest.param(200, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("kind", [TimeoutError, RuntimeError])
@pytest.mark.parametrize("name", CALLS)
def test_at_each_point_of_a_first_call(name, kind, points, opaque, handle):  # noqa: F811
    """Python looks for signals as a function starts, and as a built-in returns."""

    def handler(number, frame):
        raise kind

    def call(interrupted_at):
        def watch(frame, event, argument):
            is_ours = frame.f_globals["__name__"].startswith("pyboost")
            is_start = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR  # as opposed to a `close`
            if is_ours and (is_start or event == "c_return") and next(count) == interrupted_at:
                signal.raise_signal(signal.SIGUSR1)

        aten_infer._answers.clear(), expected._known.clear()
        count = itertools.count()
        sys.setprofile(watch)
        try:
            CALLS[name](x)
        finally:
            sys.setprofile(None)
        return next(count)

    primitive_kernels.register("npusim")
    handle(handler)
    x = torch.arange(1.0, 4).to(opaque)
    call(None)
    for point in range(0, total := call(None), total // points + 1):
        with pytest.raises(kind) as caught:
            call(point)
        assert caught.type is kind
        del caught
        assert torch.is_grad_enabled()
        torch.testing.assert_close(CALLS[name](x).cpu(), CALLS[name](x.cpu()))
        torch.special.bessel_j0(x)  # It falls back, which it could not within a rule.
    torch.npusim.empty_cache()


@pytest.mark.parametrize(
    ("core", "rounds"),
    [("python", 300), *(pytest.param(core, 2000, marks=pytest.mark.sweep) for core in ("python", "compiled"))],
)
def test_in_a_process_that_trains(core, rounds):
    run_source(
        f"""
        import concurrent.futures, signal, time, pytest, torch
        from signal import signal as imported_early
        from torch import Event, Generator, Stream
        from pyboost.dispatcher import plugins
        from queued_device import enable

        def raising(kind):
            def handler(number, frame):
                raise kind
            return handler

        imported_early(signal.SIGALRM, first := raising(SystemExit))
        device = concurrent.futures.ThreadPoolExecutor().submit(enable, "queued").result()
        assert signal.getsignal(signal.SIGALRM) is first

        model, x = torch.nn.Linear(4, 4).to(device), torch.ones(2, 4, device=device)
        model.weight.register_hook(lambda grad: grad + 1)
        step = lambda: (model(x) * x).sum().backward()
        step()
        for kind in SystemExit, TimeoutError, RuntimeError, KeyboardInterrupt:
            if kind is not SystemExit:
                assert imported_early(signal.SIGALRM, raising(kind)).__name__ == "handler"
            for attempt in range({rounds} // 4):
                with pytest.raises(kind) as caught:
                    signal.setitimer(signal.ITIMER_REAL, 1e-4 + attempt % 100 * 2e-5)
                    deadline = time.monotonic() + 20
                    while time.monotonic() < deadline:
                        step()
                assert type(caught.value) is kind

        class BufferOfAPlugin:
            def __del__(self):
                signal.raise_signal(signal.SIGALRM)

        signal.signal(signal.SIGALRM, raising(TimeoutError))
        with pytest.raises(TimeoutError):
            BufferOfAPlugin()
            time.sleep(0)

        jobs = plugins.enabled["queued"].jobs
        for subject in lambda: Stream(device), lambda: Stream(device).record_event(Event(device)):
            x * x
            assert subject().query() == (not jobs)
            x * x
            subject().synchronize()
            assert not jobs
        if {core == "python"}:
            with pytest.raises(NotImplementedError):
                Generator(device)
        """,
        PYBOOST_CORE=core,
    )
