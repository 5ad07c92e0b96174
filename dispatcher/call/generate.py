"""Makes an op's call function, which has the op's own signature so that Python binds the arguments.

The function offers the call to the op's entry in the compiled core, if there is one, and otherwise to `dispatch`. It is
written in Python so that torch.compile can follow it.

Only names, which the loader has checked to be identifiers, go into its text. Its own names start with two underscores,
which no argument's may.
"""

import linecache
from collections.abc import Callable
from typing import Any

import torch

from ..schema.model import REQUIRED
from .diagnose import diagnose
from .dispatch import dispatch
from .op import Op

# The op goes in a closure, since torch.compile takes a function's globals to be its module's. So do its converters of
# today: a `pb.` function takes the same forms of arguments after a user's file has declared its op again.
_SOURCE = """\
def __make(__op, __converters):
    def {name}({args}):
        if not __is_compiling() and (__entry := __op.entry) is not None:
            try:
                __result = __entry({args})
            except __Exception as __error:
                __diagnose(__op, ({args}), __error)
                raise
            if __result is not None:
                return __result
        return __dispatch(__op, __converters, ({args}))
    return {name}
"""
__is_compiling, __Exception, __diagnose, __dispatch = torch.compiler.is_dynamo_compiling, Exception, diagnose, dispatch


def generate(op: Op) -> Callable[..., Any]:
    source = _SOURCE.format(name=op.name, args="".join(f"{name}, " for name in op.names))
    filename = f"<pyboost op {op.name}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    made: dict[str, Any] = {}
    exec(compile(source, filename, "exec"), globals(), made)
    function: Callable[..., Any] = made["__make"](op, op.converters)
    # A required argument may follow one that has a default. It then gets REQUIRED, which its converter refuses.
    first = next((slot for slot, default in enumerate(op.defaults) if default is not REQUIRED), len(op.defaults))
    function.__defaults__, function.__qualname__ = op.defaults[first:] or None, op.name
    return function
