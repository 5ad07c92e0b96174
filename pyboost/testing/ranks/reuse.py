"""Which pools a run keeps between its tests."""

import pytest

from .mark import size_of
from .pool import Pool
from .processes import ForkServer

MOST_IDLE = 10  # Ranks that may wait beside the pool at work: enough for one pool of each size up to four.


class Pools:
    """The idle pools of a run, and the server that forks their ranks."""

    def __init__(self, session: pytest.Session) -> None:
        self._config = session.config
        self._idle: dict[int, Pool] = {}  # by size, the longest idle first
        self._server: ForkServer | None = None
        self._turns = {item: turn for turn, item in enumerate(session.items)}
        self._last_turns: dict[int | None, int] = {}  # by size
        self._files: dict[int | None, set[str]] = {}
        for item, turn in self._turns.items():
            self._last_turns[size_of(item)] = turn
            self._files.setdefault(size_of(item), set()).add(str(item.path))
        self._config.add_cleanup(self._stop)

    def take(self, item: pytest.Item, size: int, fresh: bool) -> Pool:
        """A pool is out of the table while it works, and goes back only if it is known to be fit."""
        pool = None if fresh else self._idle.pop(size, None)
        while sum(self._idle) > MOST_IDLE:
            self._idle.pop(next(iter(self._idle))).stop()
        if pool is not None:
            if pool.is_idle() and str(item.path) in pool.files:
                return pool
            pool.kill()
        # It must collect the files of all the tests that it may be given.
        files = {str(item.path)} | (set() if fresh else self._files.get(size, set()))
        return Pool(self._config, self._running_server(), size, sorted(files))

    def put_back(self, pool: Pool) -> None:
        self._idle[len(pool.ranks)] = pool

    def drop_unneeded(self, item: pytest.Item) -> None:
        """Stop the pools that no test after this one asks for."""
        turn = self._turns.get(item, -1)
        for size in [size for size in self._idle if self._last_turns.get(size, -1) <= turn]:
            self._idle.pop(size).stop()

    def _running_server(self) -> ForkServer:
        if self._server is not None and self._server.process.poll() is not None:
            self._server.stop()
            self._server = None
        self._server = self._server or ForkServer(self._config)
        return self._server

    def _stop(self) -> None:
        for pool in self._idle.values():
            pool.stop()
        if self._server is not None:
            self._server.stop()
