"""ATen ops that do what a YAML op does, so that one device kernel can serve both."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from ..errors import PyboostError
from .op import OPS, Op

Convert = TypeVar("Convert", bound=Callable[..., tuple[Any, ...] | None])


class Twin(NamedTuple):
    op: Op
    convert: Callable[..., tuple[Any, ...] | None]

    def accepts(self, args: tuple[Any, ...]) -> bool:
        try:
            self.op.infer(*args)
        except PyboostError:
            return False
        return True


BY_ATEN_NAME: dict[str, Twin] = {}


def twin(aten_name: str, op: str) -> Callable[[Convert], Convert]:
    """Registers a function from ATen's arguments to the YAML op's plain ones, or to None if it has no match.

    When gradients are needed, the op's CPU function must call this ATen op: that is how a `pb.` call on a device
    tensor gets torch's own backward and still reaches the device's kernel.
    """

    def decorate(convert: Convert) -> Convert:
        BY_ATEN_NAME[aten_name] = Twin(OPS[op], convert)
        OPS[op].aten_names |= {aten_name, aten_name.partition(".")[0]}
        return convert

    return decorate
