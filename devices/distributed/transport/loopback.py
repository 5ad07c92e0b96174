"""Keeps ranks that share a machine off the network. Neither gloo nor torch's store asks who is calling."""

import contextlib
import os
import secrets
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch.distributed as c10d

from ....dispatcher.signals import unless_interrupt

ADDRESS = "127.0.0.1"
# With these, each of torch's backends listens on loopback, and not on the address of the host's name.
VARIABLES = dict.fromkeys(
    ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "TP_SOCKET_IFNAME"], "lo0" if sys.platform == "darwin" else "lo"
)


def serve_store(listener: socket.socket | None = None) -> c10d.TCPStore:
    """A store on a free port. Left to open its own socket, it would listen on every interface."""
    listener = listener or socket.create_server((ADDRESS, 0))
    port = listener.getsockname()[1]
    return c10d.TCPStore(
        ADDRESS, port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener.detach()
    )


def reaches_all(store: c10d.Store, ranks: Sequence[int], rank: int) -> bool:
    """Whether all the ranks have the same loopback interface. They ask together, and get the same answer."""
    store.set(f"network {rank}", _network())
    return len({store.get(f"network {peer}") for peer in ranks}) == 1


def _network() -> str:
    """Names the machine, its boot and the network namespace. Where those are unknown, no two processes agree."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/net')}"
    except unless_interrupt(OSError):
        return secrets.token_hex(8)


@contextlib.contextmanager
def by_default() -> Iterator[None]:
    """The gloo backends that are made meanwhile listen on loopback, unless the user has named an interface."""
    name = "GLOO_SOCKET_IFNAME"
    if name in os.environ:
        yield
        return
    os.environ[name] = VARIABLES[name]
    try:
        yield
    finally:
        del os.environ[name]
