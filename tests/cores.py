"""Tells apart, and switches between, the compiled core and Python."""

import contextlib
import sys
from pathlib import Path

import pytest

import pyboost as pb
from pyboost.dispatcher.call.op import declared
from pyboost.dispatcher.compiled import load

OURS = (str(Path(pb.__file__).parent), "<pyboost")

core = load.core
needs_core = pytest.mark.skipif(core is None, reason="the compiled core is not in use")


@contextlib.contextmanager
def in_python():
    """Takes every op's entry and reader away."""
    compiled = {op: (op.entry, op.reader) for op in declared}
    for op in compiled:
        op.entry = op.reader = None
    try:
        yield
    finally:
        for op, both in compiled.items():
            op.entry, op.reader = both


def calls(function, but=("npusim", "host_device")):
    """The names of pyboost's Python functions that a warm call runs, by default without the device's own."""

    def count(frame, event, argument):
        file = frame.f_code.co_filename
        if event == "call" and file.startswith(OURS) and not any(part in file for part in but):
            seen.append(frame.f_code.co_name)

    function()
    seen = []
    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(None)
    return seen
