import contextlib
import os
import signal
import subprocess
import textwrap
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as c10d
from rank_projects import Project

import pyboost.distributed as dist
import torch_pyboost
from pyboost.devices.distributed.checks import deadlock, waits
from pyboost.devices.distributed.watch import hangs, judge, watcher

if not hasattr(c10d, "all_gather_single"):  # Older releases of torch know only the older names.
    c10d.all_gather_single, c10d.reduce_scatter_single = c10d.all_gather_into_tensor, c10d.reduce_scatter_tensor


@pytest.fixture
def plain_gloo(monkeypatch):
    """The mark checks torch's groups. With this, those that the test makes are plain."""
    monkeypatch.setenv("PYBOOST_CHECK_GLOO", "0")


@pytest.fixture
def backend(plain_gloo):
    c10d.init_process_group("pyboost", timeout=timedelta(seconds=30))


@pytest.fixture(params=["torch", "pyboost"])
def api(request):
    """Runs a test on the ranks through both fronts."""
    if request.param == "torch":
        request.getfixturevalue("backend")
    return c10d if request.param == "torch" else dist


@pytest.fixture
def impatient(monkeypatch):
    """The detector acts within milliseconds. That saves time, and gives a false alarm every chance."""
    for module, name in [(waits, "UNNOTICED"), (deadlock, "PATIENCE"), (deadlock, "TICK")]:
        monkeypatch.setattr(module, name, 0.002)
    monkeypatch.setattr(deadlock, "PATIENCE_WITH_BYSTANDERS", 0.002)


def instant(store, rank, size, timeout):
    """As with NCCL, its waits return at once. Unlike NCCL, it moves nothing."""
    fake = torch._C._distributed_c10d.FakeProcessGroup
    return getattr(fake, "_create_internal", fake)(rank, size)


@pytest.fixture
def watch(monkeypatch):
    """Starts a watched world, with a watcher that acts within milliseconds."""

    def watch(backend, checked=False, **options):
        for name, create in [("renamed", c10d.ProcessGroupGloo), ("instant", instant)]:
            if name not in c10d.Backend.backend_list:
                c10d.Backend.register_backend(name, create, devices=["cpu"])
        for module, name in [(watcher, "TICK"), (watcher, "LOOK"), (hangs, "PATIENCE"), (judge, "STRAGGLERS")]:
            monkeypatch.setattr(module, name, 0.02)
        monkeypatch.setattr(watcher, "GRACE", 20)  # On a busy machine, ranks may leave far apart.
        monkeypatch.setenv("PYBOOST_CHECK_GLOO", str(int(checked)))
        monkeypatch.setenv("PYBOOST_WATCH", "1")
        torch_pyboost.register_backend()
        c10d.init_process_group(backend, **options)

    return watch


@pytest.fixture
def printed(capfd):
    """Returns all that this process has printed to stderr, once that has the given words in it."""
    text = ""

    def printed(words=""):
        nonlocal text
        deadline = time.monotonic() + 40
        while words not in (text := text + capfd.readouterr().err):
            assert time.monotonic() < deadline, f"{words!r} is not in {text!r}"
            time.sleep(0.01)
        return text

    return printed


@pytest.fixture
def warned(recwarn):
    """Returns the text of pyboost's warnings, from any thread, once that has the given words in it."""

    def warned(words=""):
        deadline = time.monotonic() + 40
        while words not in (text := "\n".join(str(w.message) for w in recwarn.list if "pyboost: " in str(w.message))):
            assert time.monotonic() < deadline, f"{words!r} is not in {text!r}"
            time.sleep(0.01)
        return text

    return warned


@pytest.fixture
def flag(shared_tmp_path):
    """Lets ranks wait for one another without a call that pyboost would see."""

    class Flag:
        def set(self, name="flag"):
            (shared_tmp_path / name).touch()

        def sleep(self, name="flag"):
            while not (shared_tmp_path / name).exists():
                time.sleep(0.01)

    return Flag()


@pytest.fixture
def line(request):
    """`file:number` of the one line in the test's file that ends in the given comment."""

    def line(comment):
        (number,) = [
            n for n, text in enumerate(request.path.read_text().splitlines(), 1) if text.endswith(f"# {comment}")
        ]
        return f"{request.path}:{number}"

    return line


@pytest.fixture
def start():
    """Starts a command with its output piped, and sees to it that it ends with the test."""
    started = []

    def start(*command, variables=(), **options):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        environment |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **dict(variables)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(
            subprocess.Popen(
                [str(word) for word in command],
                env=environment,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
                **pipes,
                **options,
            )
        )
        return started[-1]

    yield start
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)  # torchrun passes it on to its ranks.
        process.wait(60)
        for pipe in filter(None, (process.stdin, process.stdout)):
            pipe.close()


@pytest.fixture
def project(tmp_path, start):
    return Project(tmp_path, start)


@pytest.fixture
def script(tmp_path):
    """Writes a script to a file."""

    def script(text):
        (path := tmp_path / "job.py").write_text(f"import os, sys, time, torch\n{textwrap.dedent(text)}")
        return path

    return script
