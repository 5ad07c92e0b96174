"""How a kernel can be wrong."""

from typing import Literal, NamedTuple

from ...dispatcher import PyboostError

Kind = Literal["raised", "accepted", "form", "values", "mutation", "aliasing", "gradient"]


class Fault(NamedTuple):
    kind: Kind  # A smaller case shows the same bug only if this stays the same.
    text: str


class MismatchError(PyboostError, AssertionError):
    """A device's kernel disagrees with the CPU."""


def summarise(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().removesuffix(":")
