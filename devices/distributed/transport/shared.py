"""A channel through the rings that two ranks of one machine share.

Frames and bulk transfers go in pieces, in one order. What does not fit the ring waits here, and the poller sends it as
slots come back. A piece is seen only once it is whole, so a peer that dies leaves none half written. It also says
nothing, so the pair keeps its gloo connection, only to hear that break.
"""

from __future__ import annotations

import struct
import threading
from collections import deque
from collections.abc import Callable, Sequence

import torch.distributed as c10d
from torch import Tensor

from ....dispatcher.signals import unless_interrupt
from .. import shaking
from ..staging import memory_of
from . import gloo
from .channel import Reader
from .poller import Poller, spin
from .regions import PIECE, SLOT, Pair

Key = tuple[int, int]  # Of a bulk transfer: a collective's group and number, or 0 and a message's serial.
_FRAME: Key = (0, 0)

# key, length, whether it is the last piece of its transfer, whether it fills the ring (its sender may be waiting)
_HEADER = struct.Struct("<QQI??")
_START = SLOT - PIECE


class Transfer:
    """Bytes on their way out or in. `owner` keeps their memory alive."""

    __slots__ = ("_gate", "done", "key", "owner", "rest")

    def __init__(self, key: Key, memory: memoryview, owner: object) -> None:
        self.key, self.rest, self.owner, self.done = key, memory, owner, False
        self._gate = threading.Lock()
        self._gate.acquire()

    def end(self, done: bool) -> None:
        self.done = done
        self._gate.release()

    def has_ended(self) -> bool:
        return not self._gate.locked()

    def wait(self, seconds: float = -1) -> bool:
        """Whether it has ended in that time. It raises if the channel has ended first. One thread may wait."""
        if not self.done and not spin(self.has_ended):
            if not self._gate.acquire(True, seconds):
                return False
            self._gate.release()
        if not self.done:
            raise ConnectionError("the connection was lost")
        return True


class SharedChannel:
    name = "shared memory"

    def __init__(self, pair: Pair, poller: Poller, backend: c10d.ProcessGroup, index: int, largest_frame: int) -> None:
        self._own, self._theirs, self._in, self._out = pair.own, pair.theirs, pair.incoming, pair.outgoing
        self._poller, self._backend, self._index, self._largest_frame = poller, backend, index, largest_frame
        self._has_ended = False
        self._watchdog = threading.Thread(target=self._watch, name="pyboost watchdog", daemon=True)

        self._sending = threading.Lock()
        self._unsent: deque[Transfer] = deque()
        self._written, self._free = 0, len(self._out.slots)

        self._receiving = threading.Lock()
        self._landing: dict[Key, Transfer] = {}
        self._early: dict[Key, list[tuple[bytes, bool]]] = {}  # Pieces whose transfer has not been posted yet.
        self._frame, self._framed = memoryview(b""), 0  # Where a frame of several pieces is put together.
        self._read = 0

    def start(self, reader: Reader) -> None:
        self._reader = shaking.Apart(reader)
        self._poller.steps.append(self._step)
        self._watchdog.start()

    def send(self, parts: Sequence[bytes | memoryview]) -> None:
        with self._sending:
            if self._out.closed[0]:
                raise ConnectionError
            if sum(map(len, parts)) <= PIECE and not self._unsent and self._has_slot():
                self._write(_FRAME, parts, True)
                return
        frame = b"".join(parts)
        self.post_send(_FRAME, memoryview(frame), frame)

    def post_send(self, key: Key, memory: memoryview, owner: object) -> Transfer:
        transfer = Transfer(key, memory, owner)
        with self._sending:
            if self._has_ended:
                transfer.end(False)
            else:
                self._unsent.append(transfer)
                self._flush()
        return transfer

    def post_receive(self, key: Key, memory: memoryview, owner: object) -> Transfer:
        transfer = Transfer(key, memory, owner)
        with self._receiving:
            self._landing[key] = transfer
            for piece, is_last in self._early.pop(key, ()):
                self._land(transfer, piece, is_last)
            if self._has_ended and key in self._landing:
                self._landing.pop(key).end(False)
        return transfer

    def cancel(self, group: int) -> None:
        """End a group's transfers, so that none touches its memory again."""
        self._fail(lambda key: key[0] == group)

    def send_bulk(self, packed: Tensor, serial: int) -> None:
        self.post_send((0, serial), memory_of(packed), packed).wait()

    def receive_bulk(self, packed: Tensor, serial: int) -> Callable[[], object]:
        return self.post_receive((0, serial), memory_of(packed), packed).wait

    def acknowledge(self, frames: int, bulk_is_due: bool) -> None:
        """The ring has the only copy of a frame."""

    def idle(self) -> None:
        """Nothing is put off."""

    def close(self) -> None:
        self._cut()
        gloo.sever(self._backend, self._index)

    def join(self, seconds: float) -> None:
        self._watchdog.join(seconds)

    def _watch(self) -> None:
        gloo.await_disconnection(self._backend, self._index)
        self._cut()

    def _cut(self) -> None:
        """Both ends read what is left in their rings, and then end."""
        self._in.closed[0] = self._out.closed[0] = 1
        self._own.bell.post()
        self._theirs.bell.post()

    # Sending. The caller has the lock.

    def _has_slot(self) -> bool:
        if not self._free and not self._out.emptied.is_empty():
            self._free = 1
        return self._free > 0 and not self._out.closed[0]

    def _flush(self) -> bool:
        written = self._written
        try:
            while self._unsent and self._has_slot():
                transfer = self._unsent[0]
                self._write(transfer.key, [transfer.rest[:PIECE]], is_last := len(transfer.rest) <= PIECE)
                transfer.rest = transfer.rest[PIECE:]
                if is_last:
                    self._unsent.popleft().end(True)
        except BaseException:  # After Ctrl-C, nobody knows whether the piece has gone.
            self._cut()
            raise
        return self._written != written

    def _write(self, key: Key, parts: Sequence[bytes | memoryview], is_last: bool) -> None:
        slots, end = self._out.slots, _START
        slot = slots[self._written % len(slots)]
        for part in parts:
            slot[end : (end := end + len(part))] = part
        if self._free == 1 and not self._out.emptied.is_empty():
            self._free += 1
        _HEADER.pack_into(slot, 0, *key, end - _START, is_last, self._free == 1)
        self._free -= 1
        self._written += 1
        self._out.filled.post()
        self._theirs.wake()

    # Receiving. One thread at a time is in `_step`.

    def _step(self) -> bool:
        if self._has_ended:
            return False
        try:
            is_closed, moved = self._in.closed[0], False
            if self._unsent:
                with self._sending:
                    moved = self._flush()
            if not self._in.filled.is_empty():
                self._read_piece()
                return True
            if is_closed:
                self._end(None)
            return moved
        except BaseException as error:
            self._end(error)
            if not isinstance(error, unless_interrupt(Exception)):
                raise
            return False

    def _read_piece(self) -> None:
        slot = self._in.slots[self._read % len(self._in.slots)]
        group, number, length, is_last, filled_ring = _HEADER.unpack_from(slot)
        piece, key = slot[_START : _START + length], (group, number)
        if key == _FRAME:
            self._read_frame(piece, is_last)
        else:
            with self._receiving:
                if transfer := self._landing.get(key):
                    self._land(transfer, piece, is_last)
                else:
                    self._early.setdefault(key, []).append((bytes(piece), is_last))
        self._read += 1
        self._in.emptied.post()
        if filled_ring:
            self._theirs.wake()

    def _read_frame(self, piece: memoryview, is_last: bool) -> None:
        if self._framed or not is_last:
            self._frame = self._frame or memoryview(bytearray(self._largest_frame))
            self._frame[self._framed : (end := self._framed + len(piece))] = piece
            self._framed, piece = 0 if is_last else end, self._frame[:end]
        if is_last and not self._reader.on_frame(piece):
            self._end(None)

    def _land(self, transfer: Transfer, piece: bytes | memoryview, is_last: bool) -> None:
        transfer.rest[: len(piece)] = piece  # It raises if the piece is too long.
        transfer.rest = transfer.rest[len(piece) :]
        if is_last:
            self._landing.pop(transfer.key).end(True)

    def _end(self, error: BaseException | None) -> None:
        self._has_ended = True
        self._cut()
        self._fail(lambda key: True)
        self._reader.on_end(error)
        del self._reader  # In a cycle with it, the memory would last until a collection.

    def _fail(self, is_meant: Callable[[Key], bool]) -> None:
        with self._sending, self._receiving:
            failed = [transfer for transfer in self._unsent if is_meant(transfer.key)]
            self._unsent = deque(transfer for transfer in self._unsent if not is_meant(transfer.key))
            failed += [self._landing.pop(key) for key in list(self._landing) if is_meant(key)]
        for transfer in failed:
            transfer.end(False)
