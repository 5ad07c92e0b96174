"""Checked receives from one peer: first in, first out for each group and tag.

A message is matched with a receive before a byte of it is written, so gloo never sees two sizes that differ.
"""

from __future__ import annotations

import threading
from collections import deque
from typing import NamedTuple, TypeVar

import torch.distributed as c10d
from torch import Tensor
from torch.autograd.graph import increment_version

from . import wire
from .errors import Call, CommError, MismatchError, PeerError, connection_lost
from .handle import Handle
from .tensors import State, check_input, deliver, host_empty, signature, state_of

_Item = TypeVar("_Item")


class Message(NamedTuple):
    """What has come of a message that no receive has asked for: its bytes, or the serial of its offer."""

    signature: bytes
    data: bytes
    serial: int


class Receive(Handle):
    __slots__ = ("_inbox", "_key", "_signature", "_state", "_tensor")
    _inbox: Inbox
    _key: wire.Key
    _tensor: Tensor
    _signature: bytes
    _state: State  # Of a dense tensor, when the receive was posted.

    def _obstacle(self) -> str:
        return self._inbox.obstacle(self)

    def _withdraw(self) -> bool:
        return self._inbox.withdraw(self)


class Inbox:
    def __init__(self, frames: wire.Wire) -> None:
        self._wire = frames
        self._lock = threading.Lock()
        self._posted: dict[wire.Key, deque[Receive]] = {}
        self._arrived: dict[wire.Key, deque[Message]] = {}
        self._landing: dict[int, tuple[Receive, Tensor, c10d.Work]] = {}
        self._refusal: str | None = None
        self._ended = False

    def receive(self, call: Call, key: wire.Key, tensor: Tensor, dense: bool, timeout: float) -> Handle:
        receive = Receive(call, timeout)
        receive._inbox, receive._key, receive._tensor = self, key, tensor
        receive._signature, receive._state = signature(tensor), state_of(tensor) if dense else None
        with self._lock:
            message = _pop(self._arrived, key)
            if message is None:
                if self._refusal is None:
                    self._posted.setdefault(key, deque()).append(receive)
                else:
                    receive._finish(call.error(PeerError, self._refusal))
                return receive
            owes_ack = not message.serial and self._wire.consume(len(message.data))
        self._match(receive, *message)
        if owes_ack:
            self._wire.send(wire.ACK)
        return receive

    def on_message(self, key: wire.Key, text: bytes, data: memoryview, serial: int) -> None:
        with self._lock:
            receive = _pop(self._posted, key)
            if receive is None:
                self._arrived.setdefault(key, deque()).append(Message(text, bytes(data), serial))
                return
            if not serial:
                self._wire.consume(len(data))
        self._match(receive, text, data, serial)

    def _match(self, receive: Receive, text: bytes, data: bytes | memoryview, serial: int) -> None:
        tensor, call = receive._tensor, receive._call
        try:
            landed = tensor
            # The caller has had time to reshape the buffer or free its storage, and then it is checked anew.
            if text != receive._signature or not receive._state or receive._state != state_of(tensor):
                if text != (expected := signature(tensor)):
                    sent = text.decode(errors="replace")
                    raise call.error(MismatchError, f"peer sent {sent} but the buffer is {expected.decode()}")
                if not check_input(call, tensor):
                    landed = host_empty(tensor)
            if serial:
                self._accept(receive, landed, serial)
                return
            wire.memory_of(landed, landed.nbytes)[:] = data
            deliver(tensor, landed)
        except Exception as error:
            if serial:
                self._wire.send(wire.DECLINE, serial=serial)
            receive._finish(call.wrap(error))
        else:
            receive._finish()

    def _accept(self, receive: Receive, landed: Tensor, serial: int) -> None:
        increment_version(receive._tensor)  # A backward pass must notice a write that is under way, too.
        with self._lock:
            try:
                work = None if self._ended else self._wire.backend.recv([landed], self._wire.peer, serial)
            except RuntimeError:
                work = None
            if work is None:
                raise receive._call.error(PeerError, self._refusal or connection_lost(self._wire.peer))
            self._landing[serial] = (receive, landed, work)
        self._wire.send(wire.ACCEPT, serial=serial)

    def on_sent(self, serial: int, fault: bytes) -> None:
        receive, landed, work = self._landing[serial]
        error = None
        try:
            work.wait(wire.FOREVER)  # No real wait: the payload came ahead of this frame.
            if fault:
                cause = f"the send failed on the peer: {fault.decode(errors='replace')}"
                raise receive._call.error(CommError, cause)
            deliver(receive._tensor, landed)
        except Exception as caught:
            error = receive._call.wrap(caught)
        receive._finish(error)
        with self._lock:
            del self._landing[serial]

    def withdraw(self, receive: Receive) -> bool:
        with self._lock:
            waiting = self._posted.get(receive._key)
            if waiting is None or receive not in waiting:
                return False
            waiting.remove(receive)
            if not waiting:
                del self._posted[receive._key]
            return True

    def obstacle(self, receive: Receive) -> str:
        with self._lock:
            if receive not in self._posted.get(receive._key, ()):
                return f"the message from rank {self._wire.peer} is still arriving"
            tags = sorted(tag for group, tag in self._arrived if group == receive._key[0])
        others = ", ".join(f"tag {tag}" for tag in tags[:8])
        hint = f", but messages from it are waiting under {others}" if tags else ""
        return f"rank {self._wire.peer} has sent nothing with this tag{hint}"

    def refuse(self, cause: str) -> None:
        """Fail every receive that has no message, now and from now on."""
        with self._lock:
            self._refusal = self._refusal or cause
            posted, self._posted = self._posted, {}
        for waiting in posted.values():
            for receive in waiting:
                receive._finish(receive._call.error(PeerError, cause))

    def end(self, cause: str) -> None:
        """Fail the transfers under way too, as no more frames will come."""
        self.refuse(cause)
        with self._lock:
            self._ended = True
            landings, self._landing = self._landing, {}
        for receive, _, _ in landings.values():
            receive._finish(receive._call.error(PeerError, f"{cause}; the buffer may be partly written"))

    def arriving(self) -> list[Receive]:
        with self._lock:
            return [receive for receive, _, _ in self._landing.values()]

    def unmatched(self) -> list[Receive]:
        with self._lock:
            return [receive for waiting in self._posted.values() for receive in waiting]

    def unclaimed_tags(self) -> list[int]:
        with self._lock:
            return [tag for (_, tag), messages in self._arrived.items() for _ in messages]


def _pop(queues: dict[wire.Key, deque[_Item]], key: wire.Key) -> _Item | None:
    """The oldest item under a key. Empty queues go, or memory would grow with every tag ever used."""
    if (queue := queues.get(key)) is None:
        return None
    if len(queue) == 1:
        del queues[key]
    return queue.popleft()
