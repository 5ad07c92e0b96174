"""A thread for work that must block in gloo, so that the caller's thread never has to."""

import queue
import threading
from collections.abc import Callable


class JobThread:
    """Runs jobs one after another. A job reports to its request, and must not raise."""

    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=f"pyboost {name}", daemon=True)

    def start(self) -> None:
        """The thread starts with its first job, or earlier with this. The caller serialises both."""
        if self._thread.ident is None:
            self._thread.start()

    def submit(self, job: Callable[[], None]) -> None:
        self.start()
        self._jobs.put(job)

    def close(self, seconds: float) -> None:
        """Finish the jobs so far, and stop."""
        if self._thread.is_alive():
            self._jobs.put(None)
            self._thread.join(seconds)

    def _run(self) -> None:
        while (job := self._jobs.get()) is not None:
            job()
            del job  # Or an idle thread would keep the last job's tensors alive.
