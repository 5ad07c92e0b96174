"""The `pb.` functions that run ops.

An op file names its function with the key `public`. One is written in this folder only where torch's parameters
differ from the op's; all the others are generated.
"""

from collections.abc import Callable, Iterable
from typing import Any

from ..dispatcher.call.op import OPS
from ..dispatcher.errors import SchemaError
from . import math, nn, searching, tensors
from .calls import plain_function

WRITTEN: dict[str, Callable[..., Any]] = {
    name: value
    for module in (math, nn, searching, tensors)
    for name, value in vars(module).items()
    if getattr(value, "__module__", None) == module.__name__ and not name.startswith("_")
}


def public_functions(ops: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """The function of each of these ops that names one, by that name."""
    functions = {}
    for schema in (OPS[name].schema for name in ops):
        if schema.public in WRITTEN:
            functions[schema.public] = WRITTEN[schema.public]
        elif schema.public in functions:
            raise SchemaError(
                f"{schema.file}:{schema.line}: another op is pb.{schema.public} too, "
                "so pyboost/_functions needs a function of that name to choose between them"
            )
        elif schema.public:
            functions[schema.public] = plain_function(schema.name)
    return functions
