"""An op: its schema, all that has been registered for it, and the routes that follow from those."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch.compiler import is_dynamo_compiling

from ..caches import remember
from ..decompose import aten_infer
from ..errors import ArgumentTypeError, Unsupported
from ..kinds import kind_of
from ..schema.convert import converter
from ..schema.enums import DEVICE_BY_SPELLING
from ..schema.model import REQUIRED, Kind, OpSchema, Type
from ..schema.spec import TensorSpec
from ..signals import unless_interrupt
from ..tensors import tensors_in
from ..text import suggest
from ..torch_private import Overload, is_jit_tracing
from .kernel import Kernel

ANY_DEVICE = "*"
CPU = DEVICE_BY_SPELLING["cpu"]  # Its every spelling gives this object, and `is` costs less than `==`.

Args = tuple[Any, ...]
"""All the arguments of a call, in order and in their plain form."""
Boxed = frozenset[int]
"""The positions of those that the caller gave boxed. They choose among a device's overloads."""
PLAIN: Boxed = frozenset()

_NUMBERS = (bool, int, float, complex, torch.SymInt, torch.SymFloat, torch.SymBool)


class Step(NamedTuple):
    """One way to serve a call. `run` raises Unsupported, having written nothing, to pass the call on."""

    kind: Literal["kernel", "equivalent", "derived", "decomposition", "rule", "portable"]
    run: Callable[[Args, Boxed], Any]


@dataclass(frozen=True, slots=True)
class Route:
    """How the calls of one op on one device are served."""

    steps: tuple[Step, ...]
    otherwise: Callable[[Args, list[Unsupported]], Any]  # after every step has refused: the host, or an error
    direct: partial[Any] | None = None  # the customize function with its runner, if that is all that the route calls
    takes_gradients: bool = False  # `direct` is enough even for a call that autograd follows
    is_built_in: bool = False  # `direct` is pyboost's own function
    counted_as: str | None = None  # the fallback's name, if the route has no more than a rule and a plain fallback


class Equivalent(NamedTuple):
    """Another op whose kernels can serve this one's calls."""

    op: "Op"
    call: Callable[..., Any] | None  # `call(run, *these arguments)` returns this op's result from `run(*its own)`


class Op:
    """An op from a YAML file, or one of ATen's, in which case `overload` is torch's handle on it."""

    call: Callable[..., Any]
    """What an OpRunner calls: the generated function, or torch's op."""

    def __init__(self, schema: OpSchema, overload: Overload = None) -> None:
        self.overload = overload
        self.kernels: dict[str, tuple[Kernel, ...]] = {}  # by device, the newest first
        self.rule: Callable[..., Any] | None = None
        self.backward: Callable[..., Any] | None = None
        self.equivalents: tuple[Equivalent, ...] = ()
        self.built_in_pairs = 0  # how many of those, from the first, are pyboost's own
        self.torch_ops: dict[tuple[int, ...], Overload] = {}  # in `torch.ops.pyboost`, by the slots that hold numbers
        self.view_op: Overload = None  # its twin whose outputs are views, if this op's are
        self.is_overridden = False  # A user has registered something for a torch op of its, with torch.library.
        self.is_in_a_jit_graph = self.is_faked_by_rule = False
        self.may_lose_gradients = False  # It was compiled with gradients on, as a node that has none.
        self.routes: dict[torch.device, Route] = {}
        self.entry: Callable[..., Any] | None = None  # the compiled core's, which stands in for a built-in function
        self.declare(schema)

    def declare(self, schema: OpSchema) -> None:
        self.name, self.schema = schema.name, schema
        self.names = tuple(argument.name for argument in schema.args)
        self.defaults = tuple(argument.default for argument in schema.args)
        self.keywords = tuple(argument.name for argument in schema.args if argument.keyword_only)
        self.reader: Callable[..., Any] | None = None  # the compiled core's, which stands in for the converters
        self.converters = tuple(map(converter, schema.args))
        self.spec_converters = tuple(converter(argument, for_infer=True) for argument in schema.args)
        self.answers: dict[Hashable, Any] = {}  # those of `infer`
        slots = list(enumerate(schema.args))
        self.required = max((slot + 1 for slot, argument in slots if argument.default is REQUIRED), default=0)
        self.tensor_slots = tuple(slot for slot, argument in slots if argument.type.kind is Kind.TENSOR)
        self.device_slots = tuple(slot for slot, argument in slots if argument.type == Type(Kind.DEVICE))
        self.written_slots = tuple(slot for slot, argument in slots if argument.written)

    def bind(self, args: Args, kwargs: dict[str, Any]) -> Args:
        """All the arguments in order, with defaults filled in."""
        given = len(args)
        if self.required <= given <= len(self.names) and not kwargs:
            return args + self.defaults[given:]
        if given > len(self.names):
            raise ArgumentTypeError(f"got {given} arguments, but the op is {self.schema}")
        bound = [*args, *self.defaults[given:]]
        for name, value in kwargs.items():
            if name not in self.names:
                raise ArgumentTypeError(f"there is no argument {name!r}{suggest(name, self.names)}")
            if (slot := self.names.index(name)) < given:
                raise ArgumentTypeError(f"the argument {name} was given twice")
            bound[slot] = value
        for slot in range(given, self.required):
            if bound[slot] is REQUIRED:
                raise ArgumentTypeError(f"the argument {self.names[slot]} is missing from {self.schema}")
        return tuple(bound)

    def torch_op(self, args: Args) -> Overload:
        """The overload of `torch.ops.pyboost` that takes these arguments, if there is one."""
        return self.torch_ops.get(tuple([slot for slot in self.tensor_slots if isinstance(args[slot], _NUMBERS)]))

    def has_kernel(self, device: str) -> bool:
        """Whether the device has one for this op, or for an equivalent."""
        return any(device in op.kernels for op in (self, *(other for other, _ in self.equivalents)))

    def written(self, args: Args) -> list[torch.Tensor]:
        """The tensors that a call writes."""
        return tensors_in([args[slot] for slot in self.written_slots])

    def apply(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls `function` on arguments that end with all of this op's, passing the keyword-only ones by name."""
        split = len(args) - len(self.keywords)
        return function(*args[:split], **dict(zip(self.keywords, args[split:], strict=True)))

    def infer(self, *args: Any, **kwargs: Any) -> Any:
        """The answer is remembered for each kind of call. A meta kernel or a probe takes longer than most launches."""
        if is_dynamo_compiling() or is_jit_tracing() or torch.is_autocast_enabled("cpu"):
            return self._infer(args, kwargs)
        try:
            kind = kind_of((*args, *kwargs.items()) if kwargs else args, [])
            key = kind, len(args), self.rule, torch.get_default_dtype()
            answer = self.answers.get(key)
        except unless_interrupt(RuntimeError, TypeError):  # A tensor has no strides, or a size is symbolic.
            return self._infer(args, kwargs)
        if answer is None:
            answer = self._infer(args, kwargs)
            if kind is not None and _is_frozen(answer) and self._depends_on_kind_alone(args, kwargs):
                remember(self.answers, key, answer, most=1024)
        return answer

    def _infer(self, args: Args, kwargs: dict[str, Any]) -> Any:
        if self.overload is not None:
            return aten_infer.infer(self.overload, args, kwargs)
        specs = [convert(v) for convert, v in zip(self.spec_converters, self.bind(args, kwargs), strict=True)]
        if self.rule is None:
            raise Unsupported(f"it has no infer rule; add one with @pb.register_infer({self.name!r})")
        return self.rule(*specs)

    def _depends_on_kind_alone(self, args: Args, kwargs: dict[str, Any]) -> bool:
        """Not on a group's size, or on the values of a tensor that is given for a number or a shape."""
        given = {**dict(zip(self.names, args, strict=False)), **kwargs}
        others = [given.get(name) for slot, name in enumerate(self.names) if slot not in self.tensor_slots]
        return not (self.schema.is_comm_op or tensors_in(others))


def _is_frozen(answer: Any) -> bool:
    return type(answer) is TensorSpec or (type(answer) is tuple and all(x is None or _is_frozen(x) for x in answer))


OPS: dict[str, Op] = {}
"""The ops that were declared in YAML, by name."""

declared: list[Op] = []
"""The same and those that they replaced, which public functions still call."""
