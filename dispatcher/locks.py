"""Locks that a forked child never finds held by a thread that it does not have."""

import os
import threading


def fork_safe_lock() -> "threading.RLock":
    """A fork waits for it. It lasts as long as the process, and its holder may take only those made before it."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
