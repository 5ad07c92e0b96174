"""Where in the program a call was issued: the user's own lines, and the library functions below them."""

from __future__ import annotations

import dataclasses
import functools
import gc
import json
import linecache
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import NamedTuple

from ....dispatcher.locks import fork_safe_lock
from ..c10d_private import in_backward, runs_backward
from ..checks.signature import hash_of

OWN_FRAMES = 3  # The innermost alone may be a helper that every call goes through.
LIBRARY_FRAMES = 5
KEPT = 4096

_PLUMBING, _LIBRARY, _OWN = range(3)
_STANDARD = (sysconfig.get_path("stdlib") + os.sep, "<frozen ", "<eval_with_key>")
_LIBRARIES_IN_TORCH = ("torch.distributed.", "torch.nn.parallel.")
_FRONTS = tuple(f"torch.distributed.{name}" for name in ("distributed_c10d", "c10d_logger", "_functional_collectives"))


class Line(NamedTuple):
    file: str
    number: int
    function: str
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def place(self) -> str:
        """The same on every machine, wherever the program is installed."""
        return f"{os.path.basename(self.file)}:{self.number} {self.function}"


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """Lines are listed from the innermost. As text, it is the user's innermost line, or failing that a library's."""

    own: tuple[Line, ...] = ()
    library: tuple[Line, ...] = ()
    purpose: str = ""  # What the call is for, if the user never wrote it: "DDP's broadcast of buffers".

    def __str__(self) -> str:
        return str((*self.own, *self.library, "an unknown line")[0])

    @functools.cached_property
    def key(self) -> int:
        """Equal sites have equal keys, in every process."""
        return int(hash_of(repr([self.purpose, *(line.place for line in self.library + self.own)])), 16)

    @functools.cached_property
    def encoded(self) -> str:
        return json.dumps([self.own, self.library, self.purpose])


class Origin(NamedTuple):
    site: Site
    step: int = 0  # How many training steps DDP had begun on the rank.


@functools.lru_cache(maxsize=KEPT)
def decode(text: str) -> Site:
    own, library, purpose = json.loads(text)
    return Site(tuple(map(Line._make, own)), tuple(map(Line._make, library)), purpose)


_collector = fork_safe_lock()  # Or one thread could turn it back on for another.
_kinds: dict[str, int] = {}  # By file.
_sites: dict[tuple[object, ...], tuple[Site, list[CodeType]]] = {}  # Each holds the code whose ids are in its key.


def here(purpose: str = "") -> Site:
    """The calling thread's site. On a thread of autograd's, it is that of the `backward()` which the thread serves."""
    frames = _select(sys._getframe(1))
    if not (frames and _kinds[frames[-1].f_code.co_filename] == _OWN) and is_autograd_thread():
        frames += _select(next(iter(backward_passes().values()), None))
    # An offset is at hand, but a line number takes a search. And to hash a code object is to hash all its constants.
    key: tuple[object, ...] = (purpose,)
    for frame in frames:
        key += (id(frame.f_code), frame.f_lasti)
    if known := _sites.get(key):
        return known[0]
    if len(_sites) >= KEPT:
        _sites.clear()
    site = _site_of(((frame, frame.f_lineno) for frame in frames), purpose)
    _sites[key] = site, [frame.f_code for frame in frames]
    return site


def of_frame(frame: FrameType) -> Site:
    return _site_of((each, each.f_lineno) for each in _select(frame))


def stack() -> list[Line]:
    """The main thread's stack, from the outermost frame: the user's last frames, and the few that are innermost."""
    main = innermost_frames().get(threading.main_thread().ident or 0)
    frames = list(traceback.walk_stack(main)) if main else []
    frames = [each for each in frames if not str(each[0].f_globals.get("__name__")).startswith("pyboost.")]
    own = [index for index, (frame, _) in enumerate(frames) if _classify(frame) == _OWN]
    shown = {*range(len(frames))[:OWN_FRAMES], *own[:LIBRARY_FRAMES]}
    return [_line_of(*frames[index]) for index in sorted(shown, reverse=True)]


def current_exception() -> BaseException | None:
    """What this thread is handling, or what has ended the program. A plain `sys.exit()` is no failure."""
    error = sys.exc_info()[1] or (None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))
    return None if isinstance(error, SystemExit) and not error.code else error


def of_exception(error: BaseException) -> Site:
    return _site_of(reversed(list(traceback.walk_tb(error.__traceback__))))


def _select(frame: FrameType | None) -> list[FrameType]:
    """The innermost frames of libraries, and then the user's, up to whichever library called those."""
    frames, own = [], 0
    while frame is not None:
        if (kind := _kinds.get(frame.f_code.co_filename)) is None:
            kind = _classify(frame)
        if kind == _OWN:
            frames.append(frame)
            if (own := own + 1) == OWN_FRAMES:
                break
        elif kind == _LIBRARY:
            if own:
                break
            if len(frames) < LIBRARY_FRAMES:
                frames.append(frame)
        frame = frame.f_back
    return frames


def _classify(frame: FrameType) -> int:
    file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
    if module.partition(".")[0] in ("torch", "torch_pyboost", "pyboost"):
        kind = _LIBRARY if module.startswith(_LIBRARIES_IN_TORCH) and not module.startswith(_FRONTS) else _PLUMBING
    elif {"site-packages", "dist-packages"} & set(file.split(os.sep)):
        kind = _LIBRARY
    else:
        kind = _PLUMBING if file.startswith(_STANDARD) else _OWN
    _kinds[file] = kind
    return kind


def _site_of(frames: Iterable[tuple[FrameType, int]], purpose: str = "") -> Site:
    lines: list[list[Line]] = [[], [], []]
    for frame, number in frames:
        if (kind := _classify(frame)) == _OWN or (kind == _LIBRARY and not lines[_OWN]):
            line = _line_of(frame, number)
            if not lines[kind] or lines[kind][-1][:2] != line[:2]:  # A comprehension is a frame on its caller's line.
                lines[kind].append(line)
    return Site(tuple(lines[_OWN][:OWN_FRAMES]), tuple(lines[_LIBRARY][:LIBRARY_FRAMES]), purpose)


def _line_of(frame: FrameType, number: int | None) -> Line:
    code = frame.f_code
    return Line(
        code.co_filename, number or 0, code.co_name, linecache.getline(code.co_filename, number or 0).strip()[:120]
    )


def is_autograd_thread() -> bool:
    """Autograd has a lasting thread for each GPU, which runs hooks such as DDP's while `backward` waits."""
    if not in_backward() or threading.get_ident() == threading.main_thread().ident:
        return False
    *_, (outermost, _) = traceback.walk_stack(sys._getframe())
    return outermost.f_globals.get("__name__") != "threading"


def backward_passes() -> dict[int, FrameType]:
    """The innermost frame of each other thread that is inside autograd's engine, by the thread's identifier."""
    return {thread: frame for thread, frame in innermost_frames().items() if runs_backward(frame)}


def innermost_frames() -> dict[int, FrameType]:
    """Of each thread. The stacks below them are safe to walk.

    Python makes a frame's object when it is first asked for. Before 3.12 that can start a collection, during which the
    frame's thread may run, and leave it. So all are made here, with the collector off.
    """
    with _collector:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            frames = sys._current_frames()
            below = list(frames.values())
            while below:
                below = [frame.f_back for frame in below if frame.f_back]
            return frames
        finally:
            if was_enabled:
                gc.enable()
