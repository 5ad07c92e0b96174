"""Tells apart, and switches between, the compiled core and Python."""

import contextlib
import dataclasses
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
    """Takes the entries out of the CPU's routes."""
    routes = {op: op.cpu_route for op in declared if op.cpu_route.compiled}
    for op, route in routes.items():
        op.cpu_route = dataclasses.replace(route, compiled=None)
    try:
        yield
    finally:
        for op, route in routes.items():
            op.cpu_route = route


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
