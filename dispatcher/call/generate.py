"""Writes an op's call function from its schema.

The function has the op's own signature. It recognises the plain forms of its arguments with inline tests and
calls the CPU kernel at once; anything else takes the general path. For Reshape it is:

    def Reshape(input, shape):
        if _type(shape) is not _tuple and _isinstance(shape, _SEQUENCES): shape = _tuple(shape)
        if _isinstance(input, _Tensor) and input.is_cpu and _type(shape) is _tuple:
            for _item in shape:
                if _type(_item) is not _int: return _dispatch(_op, (input, shape))
            _kernel = _op.on_cpu
            try: return _kernel(_runner, input, shape)
            except _Exception as _error: _diagnose(_op, (input, shape), _error); raise
        return _dispatch(_op, (input, shape))

Only names, which the loader has checked to be identifiers, go into the text. Defaults are attached as objects.
"""

import linecache
from collections.abc import Callable
from typing import Any

from ..schema.model import REQUIRED, Argument, Cast, Kind
from . import generated
from .op import Op
from .runner import CPU, bound_runner

# An expression that is true if `{0}` is in plain form and needs no device but the CPU.
_IS_PLAIN = {
    Kind.TENSOR: "_isinstance({0}, _Tensor) and {0}.is_cpu",
    Kind.INT: "_type({0}) is _int",
    Kind.FLOAT: "_type({0}) is _float",
    Kind.BOOL: "_type({0}) is _bool",
    Kind.STR: "_type({0}) is _str",
    Kind.NUMBER: "_type({0}) in _NUMBERS",
    Kind.DTYPE: "_type({0}) is _dtype",
    Kind.DEVICE: "False",
    Kind.ANY: "True",
}


def generate(op: Op) -> Callable[..., Any]:
    scope: dict[str, object] = {"_op": op, "_runner": bound_runner(op, CPU)}
    scope |= {f"_ids_{a.name}": {word: a.words.index(word) for word in a.words} for a in op.schema.args if a.words}
    body = "\n".join(f"    {line}" for line in _source(op))
    # What belongs to one op goes in a closure: torch.compile takes a function's globals to be its module's.
    source = f"def _make({', '.join(scope)}):\n{body}\n    return {op.name}\n"

    filename = f"<pyboost op {op.name}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    made: dict[str, Any] = {}
    exec(compile(source, filename, "exec"), vars(generated), made)
    function = made["_make"](**scope)

    defaults = [argument.default for argument in op.schema.args]
    while defaults and defaults[0] is REQUIRED:
        del defaults[0]
    function.__defaults__, function.__qualname__ = tuple(defaults) or None, op.name
    call: Callable[..., Any] = function
    return call


def _source(op: Op) -> list[str]:
    listed = "".join(f"{name}, " for name in op.names)
    general = f"return _dispatch(_op, ({listed}))"
    tests = " and ".join(f"({_test(argument)})" for argument in op.schema.args) or "True"
    return [
        f"def {op.name}({listed}):",
        *(f"    {line}" for argument in op.schema.args for line in _shorthands(argument)),
        f"    if {tests}:",
        *(f"        {line}" for argument in op.schema.args for line in _item_tests(argument, general)),
        "        _kernel = _op.on_cpu",
        f"        try: return _kernel(_runner, {listed})",
        f"        except _Exception as _error: _diagnose(_op, ({listed}), _error); raise",
        f"    {general}",
    ]


def _shorthands(argument: Argument) -> list[str]:
    """Statements that bring the commonest other spellings to the plain form."""
    name = argument.name
    if argument.words:
        return [f"if _type({name}) is _str: {name} = _ids_{name}.get({name}, {name})"]
    if not argument.type.depth:
        return []
    lines = [f"if _type({name}) is not _tuple and _isinstance({name}, _SEQUENCES): {name} = _tuple({name})"]
    if Cast.ITEM in argument.casts and Cast.PAIR not in argument.casts and argument.type.depth == 1:
        lines.append(f"elif _type({name}) is _int: {name} = ({name},)")
    return lines


def _test(argument: Argument) -> str:
    name = argument.name
    if Cast.LAST_TWO in argument.casts:
        test = f"_type({name}) is _tuple and {name}.__len__() != 4"
    elif argument.type.depth:
        test = f"_type({name}) is _tuple"
    elif argument.words:
        test = f"_type({name}) is _int and 0 <= {name} < {len(argument.words)}"
    else:
        test = _IS_PLAIN[argument.type.kind].format(name)
    if Cast.NUMBER in argument.casts:
        test += f" or {_IS_PLAIN[Kind.NUMBER].format(name)}"
    return f"{name} is None or {test}" if argument.optional else test


def _item_tests(argument: Argument, otherwise: str) -> list[str]:
    """Loops that take `otherwise` at the first item of a sequence that is not plain."""
    if not argument.type.depth or argument.type.kind is Kind.ANY:
        return []
    items = f"{argument.name} or ()" if argument.optional else argument.name
    test = f"if not ({_IS_PLAIN[argument.type.kind].format('_item')}): {otherwise}"
    if argument.type.depth == 1:
        return [f"for _item in {items}:", f"    {test}"]
    return [
        f"for _row in {items}:",
        f"    if _type(_row) is not _tuple: {otherwise}",
        "    for _item in _row:",
        f"        {test}",
    ]
