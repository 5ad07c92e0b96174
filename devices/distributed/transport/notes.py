"""What ranks tell one another outside any call, as JSON under a topic. No note ends a wait."""

import json
from collections.abc import Callable, Collection
from typing import Any

from ..signals import uninterrupted
from . import wire


class Notes:
    def __init__(self) -> None:
        self.wires: dict[int, wire.Wire] = {}  # By peer.
        # Each takes the peer and the note. It runs on that peer's reader, so it must not wait.
        self.listeners: dict[str, Callable[[int, Any], None]] = {}

    @uninterrupted
    def tell(self, peers: Collection[int], topic: str, note: object) -> None:
        if len(data := json.dumps(note).encode()) <= wire.MEDIUM:
            for peer in peers:
                self.wires[peer].send(wire.NOTE, text=topic.encode(), data=data)

    def on_note(self, peer: int, topic: bytes, data: bytes) -> None:
        self.listeners[topic.decode()](peer, json.loads(data))
