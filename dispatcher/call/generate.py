"""Writes an op's call function from its schema.

The function has the op's own signature. It recognises the common forms of its arguments with inline tests and, if the
CPU's route is one direct call, makes it at once. Anything else goes to `dispatch`. For Round it is, in short:

    def Round(input, decimals):
        __route = __op.cpu_route
        if not (__isinstance(input, __Tensor) and input.is_cpu): return __op.call_off_cpu(input, decimals)
        __1 = decimals
        if not (__type(__1) is __int):
            if __isinstance(__1, __Value) and not __route.takes_boxed: __1 = __1.value
            if not (__type(__1) is __int): return __dispatch(__op, (input, decimals))
        if __route.traceable or (__route.direct and not __is_traced(input)):
            try: return __route.direct(__route.runner, input, __1)
            except __Exception as __error: __diagnose(__op, (input, decimals), __error); raise
        return __dispatch(__op, (input, decimals))

If the compiled core is loaded and knows the op, the function first offers the call to the route's entry.
`call_off_cpu` is the same function for any one device, whose route it looks up.

Only names, which the loader has checked to be identifiers, go into the text. Defaults are attached as objects.
"""

import linecache
from collections.abc import Callable
from typing import Any

import torch

from ..compiled.entries import may_have_entry
from ..errors import PyboostError, named
from ..schema.model import REQUIRED, Argument, Cast, Kind
from . import generated
from .dispatch import dispatch
from .op import Op

Tests = dict[Kind, str]
"""For each kind, an expression that is true if `{0}` is in plain form and on the right device."""

_ON_CPU: Tests = {
    Kind.TENSOR: "__isinstance({0}, __Tensor) and {0}.is_cpu",
    Kind.INT: "__type({0}) is __int",
    Kind.FLOAT: "__type({0}) is __float",
    Kind.BOOL: "__type({0}) is __bool",
    Kind.STR: "__type({0}) is __str",
    Kind.NUMBER: "__type({0}) in __NUMBERS",
    Kind.DTYPE: "__type({0}) is __dtype",
    Kind.DEVICE: "{0} is __CPU or (__type({0}) is __device and {0} == __CPU)",
    Kind.ANY: "True",
}
# The first tensor or device names the place, and the others must agree.
_ON_ONE_DEVICE = _ON_CPU | {
    Kind.TENSOR: "__isinstance({0}, __Tensor) and ({0}.device == __place if __place else (__place := {0}.device))",
    Kind.DEVICE: "__type({0}) is __device and ({0} == __place if __place else (__place := {0}))",
}


def generate_when_called(op: Op) -> Callable[..., Any]:
    """Compiling a function costs more than all else in declaring an op, and most are never called."""

    def first_call(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = op.bind(args, kwargs)
        except PyboostError as error:
            raise named(error, op.name) from None
        if torch.compiler.is_compiling():
            return dispatch(op, bound)
        op.call = generate(op)
        return op.call(*bound)

    return first_call


def generate(op: Op) -> Callable[..., Any]:
    def first_call_off_cpu(*args: Any) -> Any:
        op.call_off_cpu = _compile(op, _source_off_cpu(op), f"<pyboost op {op.name}, off the CPU>")
        return op.call_off_cpu(*args)

    op.call_off_cpu = first_call_off_cpu
    return _compile(op, _source_for_cpu(op), f"<pyboost op {op.name}>")


def _compile(op: Op, lines: list[str], filename: str) -> Callable[..., Any]:
    scope: dict[str, object] = {"__op": op}
    for slot, argument in enumerate(op.schema.args):
        if argument.words:
            scope[f"__ids_{slot}"] = {word: number for number, word in enumerate(argument.words)}
    body = "\n        ".join([f"    def {op.name}({_given(op)}):", *lines])
    # What belongs to one op goes in a closure: torch.compile takes a function's globals to be its module's.
    source = f"def __make({', '.join(scope)}):\n{body}\n    return {op.name}\n"

    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    made: dict[str, Any] = {}
    exec(compile(source, filename, "exec"), vars(generated), made)
    function = made["__make"](**scope)

    defaults = [argument.default for argument in op.schema.args]
    while defaults and defaults[0] is REQUIRED:
        del defaults[0]
    function.__defaults__, function.__qualname__ = tuple(defaults) or None, op.name
    call: Callable[..., Any] = function
    return call


def _source_for_cpu(op: Op) -> list[str]:
    given = _given(op)
    lines = ["__route = __op.cpu_route"]
    if may_have_entry(op):
        lines += [
            "if not __is_compiling() and (__entry := __route.compiled) is not None:",
            f"    try: __result = __entry({given})",
            _on_error(op),
            "    if __result is not None: return __result",
        ]
    # torch.compile would guard on the function and the routes that it found, and compile again when they changed.
    off_cpu = f"return __dispatch(__op, ({given})) if __is_compiling() else __op.call_off_cpu({given})"
    tests, passed = _argument_tests(op, _ON_CPU, "not __route.takes_boxed", off_cpu)
    return [*lines, *tests, *_direct_call(op, passed)]


def _source_off_cpu(op: Op) -> list[str]:
    types = [argument.type for argument in op.schema.args]
    if any(each.kind is Kind.ANY or (each.kind is Kind.DEVICE and each.depth) for each in types):
        return [_general(op)]  # What such an argument holds does not name the place, and may have to be moved there.
    tests, passed = _argument_tests(op, _ON_ONE_DEVICE, "(__unboxed := True)", _general(op))
    return [
        "__place = __unboxed = None",
        *tests,
        "__route = __op.routes.get(__place)",
        f"if __route is None or (__unboxed and __route.takes_boxed): {_general(op)}",
        *_direct_call(op, passed),
    ]


def _given(op: Op) -> str:
    return "".join(f"{name}, " for name in op.names)


def _general(op: Op) -> str:
    return f"return __dispatch(__op, ({_given(op)}))"


def _on_error(op: Op) -> str:
    return f"    except __Exception as __error: __diagnose(__op, ({_given(op)}), __error); raise"


def _direct_call(op: Op, passed: list[str]) -> list[str]:
    tensors = ", ".join(passed[slot] for slot in op.tensor_slots)
    return [
        f"if __route.traceable or (__route.direct and not __is_traced({tensors})):",
        f"    try: return __route.direct(__route.runner, {', '.join(passed)})",
        _on_error(op),
        _general(op),
    ]


def _argument_tests(op: Op, is_plain: Tests, may_unbox: str, elsewhere: str) -> tuple[list[str], list[str]]:
    """The statements, and the names that then hold the arguments. A tensor or a device that fails goes `elsewhere`."""
    lines, passed = [], []
    for slot, argument in enumerate(op.schema.args):
        spellings = _spellings(argument, slot, may_unbox)
        name = f"__{slot}" if spellings else argument.name
        test = _test(argument, name, is_plain)
        otherwise = elsewhere if argument.type.kind in (Kind.TENSOR, Kind.DEVICE) else _general(op)
        if spellings:
            lines += [f"{name} = {argument.name}", f"if not ({test}):"]
            lines += [f"    {line}" for line in (*spellings, f"if not ({test}): {otherwise}")]
        else:
            lines.append(f"if not ({test}): {otherwise}")
        lines += _item_tests(argument, name, is_plain, otherwise)
        passed.append(name)
    return lines, passed


def _spellings(argument: Argument, slot: int, may_unbox: str) -> list[str]:
    """Statements that bring the commonest other spellings of an argument to its plain form."""
    name, kind, depth = f"__{slot}", argument.type.kind, argument.type.depth
    if kind is Kind.TENSOR and not depth and Cast.NUMBER not in argument.casts:
        return []
    lines = [f"if __isinstance({name}, __Value) and {may_unbox}: {name} = {name}.value"]
    if depth:
        lines.append(f"elif __isinstance({name}, __SEQUENCES): {name} = __tuple({name})")
        if Cast.ITEM in argument.casts and Cast.PAIR not in argument.casts and depth == 1:
            lines.append(f"elif __type({name}) is __int: {name} = ({name},)")
    elif argument.words:
        lines.append(f"if __type({name}) is __str: {name} = __ids_{slot}.get({name}, {name})")
    elif kind in (Kind.DTYPE, Kind.DEVICE):
        look_up = f"{name} = __{kind.name}S.get({name}, {name})"
        # A name comes first, since `isinstance` is slow to say no.
        lines = [f"if __type({name}) is __str: {look_up}", "else:", f"    {lines[0]}"]
        lines.append(f"    if __type({name}) in __NAMES: {look_up}")
    return lines


def _test(argument: Argument, name: str, is_plain: Tests) -> str:
    if Cast.LAST_TWO in argument.casts:
        test = f"__type({name}) is __tuple and {name}.__len__() != 4"
    elif argument.type.depth:
        test = f"__type({name}) is __tuple"
    elif argument.words:
        test = f"__type({name}) is __int and 0 <= {name} < {len(argument.words)}"
    else:
        test = is_plain[argument.type.kind].format(name)
    if Cast.NUMBER in argument.casts:
        test += f" or {is_plain[Kind.NUMBER].format(name)}"
    return f"{name} is None or {test}" if argument.optional else test


def _item_tests(argument: Argument, name: str, is_plain: Tests, otherwise: str) -> list[str]:
    """Loops that take `otherwise` at the first item of a sequence that is not plain."""
    if not argument.type.depth or argument.type.kind is Kind.ANY:
        return []
    items = f"{name} or ()" if argument.optional else name
    test = f"if not ({is_plain[argument.type.kind].format('__item')}): {otherwise}"
    if argument.type.depth == 1:
        return [f"for __item in {items}:", f"    {test}"]
    return [
        f"for __row in {items}:",
        f"    if __type(__row) is not __tuple: {otherwise}",
        "    for __item in __row:",
        f"        {test}",
    ]
