"""The torchrun of a pool: it never outlives pytest, and tells how its ranks ended."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

# The pipe closes when pytest ends, however it does.
_MAIN = """
import os, signal, sys, threading
def watch(pipe):
    os.read(pipe, 1)
    os.kill(os.getpid(), signal.SIGTERM)
threading.Thread(target=watch, args=[int(sys.argv.pop(1))], daemon=True).start()
from torch.distributed.run import main
main()
"""
# A rank's pid is known even if Python never gets as far as pytest.
_RANK = 'echo $$ > "${0%/*}/pid-$RANK" && exec "$@"\n'


class Torchrun:
    def __init__(self, folder: Path, size: int, cwd: Path, environment: Mapping[str, str]) -> None:
        self._folder, self._size = folder, size
        (folder / "rank.sh").write_text(_RANK)
        options = [f"--nproc-per-node={size}", "--no-python", f"--log-dir={folder / 'torchrun'}"]
        options += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        # Left to itself, torchrun would end all ranks when one dies, before they could report.
        options += ["--monitor-interval=86400"]
        rank = ["sh", str(folder / "rank.sh"), sys.executable, "-um", "pytest"]
        watched, self._pipe = os.pipe()
        with (folder / "output-torchrun").open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(watched), *options, *rank],
                cwd=cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[watched],
                start_new_session=True,
            )
        os.close(watched)

    def output(self) -> str:
        """Its own, and that of ranks that have not reached pytest's plugins."""
        return (self._folder / "output-torchrun").read_text(errors="replace")

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def pid(self, rank: int) -> int | None:
        try:
            return int((self._folder / f"pid-{rank}").read_text())
        except (OSError, ValueError):
            return None

    def fate(self, rank: int) -> str | None:
        """How a rank ended, if it has. It is not our child, but Linux shows the status until torchrun reaps it."""
        try:
            fields = Path(f"/proc/{self.pid(rank)}/stat").read_text().rpartition(")")[2].split()
        except OSError:
            return None
        if fields[0] != "Z":
            return None
        code = os.waitstatus_to_exitcode(int(fields[-1]))
        how = f": {signal.strsignal(-code)} (signal {-code})" if code < 0 else f" with exit code {code}"
        return f"rank {rank} died{how}"

    def kill(self) -> None:
        for pid in filter(None, map(self.pid, range(self._size))):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)  # Each rank leads a process group, with whatever it has started.
        self._process.terminate()  # It reaps the ranks.
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        os.close(self._pipe)
