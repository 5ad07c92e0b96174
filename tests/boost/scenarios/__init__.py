"""Situations in which a shortcut through torch would go wrong.

A scenario asserts what is right, or returns a dict of what it saw, which must be the same plain and boosted. One that
takes `boost` starts without the boost and calls that itself; in the plain run the call does nothing. Each runs in a
process of its own, so it need not tidy up. The boost remembers layouts, so calls are warm before anything changes.
"""

from . import backward, kernels, modes, objects, settings, tensors, threads, views  # noqa: F401
from .common import SCENARIOS, described, warm_up

__all__ = ["SCENARIOS", "described", "warm_up"]
