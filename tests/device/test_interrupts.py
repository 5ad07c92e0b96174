"""What a signal handler raises reaches the program as it is, wherever it lands."""

import pytest
from processes import run_source


@pytest.mark.parametrize(
    ("core", "rounds"),
    [("python", 300), *(pytest.param(core, 5000, marks=pytest.mark.sweep) for core in ("python", "compiled"))],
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
