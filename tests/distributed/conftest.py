import contextlib
import os
import signal
import subprocess
import textwrap
from datetime import timedelta

import pytest
import torch.distributed as c10d
from rank_projects import Project

import pyboost.distributed as dist
from pyboost.devices.distributed.checks import deadlock, waits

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
