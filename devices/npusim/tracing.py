"""Records a launch, so that one of its cores can be drawn."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...dispatcher import ArgumentTypeError, ArgumentValueError
from .state import Launch, Recording
from .trace_svg import draw


class Trace:
    """The last launch that ran inside `trace()`, whether it returned or raised."""

    def __init__(self) -> None:
        self._launch: Launch | None = None

    def svg(self, core: int | None = None, limit: int = 24) -> str:
        """A picture of one core's operations on its pipes: by default the core of the report, or core 0.

        It has at most `limit` operations: the first, or those that led up to a report.
        """
        launch = self._launch
        if launch is None or launch.recording is None:
            raise ArgumentValueError("there is nothing to draw: no kernel was launched on the AI Core inside trace()")
        core = launch.recording.reported_core if core is None else core
        if not isinstance(core, int) or not isinstance(limit, int):
            raise ArgumentTypeError(f"svg: core and limit must be ints, got {core!r} and {limit!r}")
        if not 0 <= core < launch.block_dim:
            raise ArgumentValueError(f"core must be from 0 to {launch.block_dim - 1}, the cores that ran, got {core}")
        if limit < 2:
            raise ArgumentValueError(f"svg: limit must be at least 2, got {limit}")
        return draw(launch, launch.recording, core, limit)

    def _repr_svg_(self) -> str | None:
        return self.svg() if self._launch else None


# It holds for every thread, as `pb.profile` does.
_open: list[Trace] = []


@contextmanager
def trace() -> Iterator[Trace]:
    """Run the block's launches under the sanitizer, and record the last of them."""
    _open.append(recorded := Trace())
    try:
        yield recorded
    finally:
        _open.remove(recorded)


def record_if_traced(launch: Launch) -> None:
    if _open:
        launch.recording, launch.sanitized = Recording(), True
        for each in _open:
            each._launch = launch
