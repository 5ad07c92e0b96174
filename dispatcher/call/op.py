"""The table of ops: for each, its schema and all that has been registered for it."""

from collections.abc import Callable
from typing import Any, Protocol

from ..errors import ArgumentTypeError, UnknownNameError, Unsupported, suggest
from ..schema.convert import converter
from ..schema.model import REQUIRED, Kind, OpSchema, Type
from ..schema.values import wrong_type
from .kernel import Kernel
from .signatures import fit

ANY_DEVICE = "*"


class Operator(Protocol):
    """What an OpRunner and `register` need of an op, be it from YAML or from ATen."""

    name: str
    schema: Any
    kernels: dict[str, tuple[Kernel, ...]]
    call: Callable[..., Any]

    def infer(self, *args: Any, **kwargs: Any) -> Any: ...

    def fit(self, function: Callable[..., Any]) -> Kernel: ...


class Op:
    """An op that was declared in YAML."""

    call: Callable[..., Any]
    """The generated function."""
    on_cpu: Callable[..., Any]
    """Where the generated function sends plain arguments on the CPU: if nothing is in the way, to the kernel."""

    def __init__(self, schema: OpSchema) -> None:
        self.kernels: dict[str, tuple[Kernel, ...]] = {}
        self.rule: Callable[..., Any] | None = None
        self.backward: Callable[..., Any] | None = None
        self.aten_names: frozenset[str] = frozenset()  # the ATen op that shares its kernels
        self.declare(schema)

    def declare(self, schema: OpSchema) -> None:
        self.name, self.schema = schema.name, schema
        self.names = tuple(argument.name for argument in schema.args)
        self.converters = tuple(map(converter, schema.args))
        self.spec_converters = tuple(converter(argument, for_infer=True) for argument in schema.args)
        slots = list(enumerate(schema.args))
        self.tensor_slots = tuple(slot for slot, argument in slots if argument.type.kind is Kind.TENSOR)
        self.device_slots = tuple(slot for slot, argument in slots if argument.type == Type(Kind.DEVICE))
        self.written_slots = tuple(slot for slot, argument in slots if argument.written)

    def fit(self, function: Callable[..., Any]) -> Kernel:
        return fit(self.schema, function)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """All the arguments in order, with defaults filled in."""
        if len(args) == len(self.names) and not kwargs:
            return args
        if len(args) > len(self.names):
            raise ArgumentTypeError(f"got {len(args)} arguments, but the op is {self.schema}")
        for name in kwargs:
            if name not in self.names:
                raise ArgumentTypeError(f"there is no argument {name!r}{suggest(name, self.names)}")
            if name in self.names[: len(args)]:
                raise ArgumentTypeError(f"the argument {name} was given twice")
        rest = self.schema.args[len(args) :]
        for argument in rest:
            if argument.default is REQUIRED and argument.name not in kwargs:
                raise ArgumentTypeError(f"the argument {argument.name} is missing from {self.schema}")
        return (*args, *[kwargs.get(argument.name, argument.default) for argument in rest])

    def infer(self, *args: Any, **kwargs: Any) -> Any:
        specs = [convert(v) for convert, v in zip(self.spec_converters, self.bind(args, kwargs), strict=True)]
        if self.rule is None:
            raise Unsupported(f"it has no infer rule; add one with @pb.register_infer({self.name!r})")
        return self.rule(*specs)


OPS: dict[str, Op] = {}

find_foreign: list[Callable[[str], Operator]] = []
"""Resolves names such as `aten::addmm`. The torch bridge supplies it."""


def find_op(name: str) -> Operator:
    if not isinstance(name, str):
        raise wrong_type("the name of an op", "a str", name)
    if name in OPS:
        return OPS[name]
    if "::" in name:
        return find_foreign[0](name)
    raise UnknownNameError(f"there is no op named {name!r}{suggest(name, OPS)}")
