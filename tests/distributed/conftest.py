import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from datetime import timedelta

import pytest

import pyboost.distributed as dist


@pytest.fixture(params=[True, False], ids=["checked", "unchecked"])
def checked(request):
    """Runs a test on the ranks in both modes."""
    dist.init_process_group(checked=request.param, timeout=timedelta(seconds=30))
    return request.param


@pytest.fixture
def start():
    """Starts a command with its output piped, and sees to it that it ends with the test."""
    started = []

    def start(*command, **options):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
        environment |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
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
        process.stdout.close()


@pytest.fixture
def torchrun(start, tmp_path):
    """Starts a script, given as a path or as text, on ranks of its own."""

    def torchrun(script, *arguments, ranks=2):
        if isinstance(script, str):
            text, script = script, tmp_path / "job.py"
            script.write_text(f"import os, time, torch\nimport pyboost.distributed as dist\n{textwrap.dedent(text)}")
        options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
        return start(sys.executable, "-m", "torch.distributed.run", *options, script, *arguments)

    return torchrun
