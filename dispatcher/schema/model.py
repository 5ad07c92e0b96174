"""What an op file declares. Nothing after the loader sees YAML."""

import enum
from dataclasses import dataclass, field
from typing import Any

from ..errors import describe


class Kind(enum.Enum):
    """The type of an argument, or of its items."""

    TENSOR = "Tensor"
    INT = "int"
    FLOAT = "float"
    BOOL = "bool"
    STR = "str"
    NUMBER = "number"
    DTYPE = "dtype"
    DEVICE = "device"
    ENUM = "enum"
    ANY = "Any"


class Cast(enum.Enum):
    """Another form in which an argument may be given."""

    NUMBER = "a number for a tensor"
    SEQUENCE = "a sequence of numbers for a tensor"
    TENSOR = "a tensor for its values"
    BOOL = "a bool for an int or a float"
    ITEM = "one item for a sequence"
    PAIR = "n for (n, n)"
    LAST_TWO = "four items for their last two"


class Required(enum.Enum):
    """Stands where an argument has no default."""

    REQUIRED = "required"


REQUIRED = Required.REQUIRED


@dataclass(frozen=True)
class Type:
    kind: Kind
    depth: int = 0  # 1 for a sequence, 2 for a sequence of sequences

    def __str__(self) -> str:
        return f"{'tuple[' * self.depth}{self.kind.value}{']' * self.depth}"


@dataclass(frozen=True)
class Argument:
    name: str
    type: Type
    default: Any = REQUIRED  # already converted
    casts: frozenset[Cast] = frozenset()
    words: tuple[str, ...] = ()  # of an enum
    written: bool = False
    keyword_only: bool = False  # only in ATen's ops

    @property
    def optional(self) -> bool:
        return self.default is None

    def __str__(self) -> str:
        text = " | ".join(map(repr, self.words)) or str(self.type)
        if Cast.NUMBER in self.casts:
            text += " | number"
        if self.default is REQUIRED:
            return f"{self.name}: {text}"
        default = self.words[self.default] if self.words and not self.optional else self.default
        return f"{self.name}: {text} = {describe(default)}"


@dataclass(frozen=True)
class Result:
    name: str
    type: Type
    inplace: str | None = None  # the argument that this result is


@dataclass(frozen=True)
class AtenCall:
    """An ATen call that does what an op does, if the arguments that it leaves out have their defaults."""

    name: str
    slots: tuple[int, ...] | None  # the op's arguments that it takes, in order; None if only code can map them
    is_shared: bool  # A device's kernel for either op serves both.


@dataclass(frozen=True)
class OpSchema:
    """One op's declaration. Schemas that say the same are equal, wherever they were read from."""

    name: str
    args: tuple[Argument, ...]
    returns: tuple[Result, ...]
    dtype_groups: tuple[tuple[str, ...], ...] = ()
    view: bool = False
    is_comm_op: bool = False
    differentiable: bool = True
    public: str = ""  # the name of its `pb.` function
    aten: tuple[AtenCall, ...] = ()
    doc: str = ""
    differences: str = ""
    file: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)

    @property
    def inplace(self) -> bool:
        return any(argument.written for argument in self.args)

    def __str__(self) -> str:
        results = ", ".join(str(result.type) for result in self.returns)
        results = results if len(self.returns) == 1 else f"({results})"
        return f"{self.name}({', '.join(map(str, self.args))}) -> {results}"
