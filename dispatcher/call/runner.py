"""OpRunner: an op's handle for callers, and its toolbox for customize functions."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .. import indices, plugins, profiler, torch_private
from ..device import Device, TorchDevice, bridge_of
from ..errors import ArgumentValueError, OutOfMemoryError
from ..schema.spec import TensorSpec
from ..schema.values import wrong_type
from ..signals import unless_interrupt
from .aten import find_op
from .diagnose import too_large, translate
from .op import CPU, Op

_torch_device = functools.cache(TorchDevice)


class OpRunner:
    """Runs the op `name`: `OpRunner("Reshape")(x, (2, 8))`. Arguments come in YAML order, boxed or plain.

    A customize function receives a runner that is bound to its device. A runner keeps nothing of a call, so
    threads and nested calls may share one.
    """

    __slots__ = ("_allocate", "_device", "_op", "_place")

    def __init__(self, name: str) -> None:
        self._op = find_op(name)
        self._place = CPU
        self._device: Device | None = None  # a plugin's
        self._allocate: Callable[..., torch.Tensor] | None = None

    @property
    def name(self) -> str:
        return self._op.name

    @property
    def schema(self) -> Any:
        """The op's declaration: `args`, `returns`, `file` and `line`. For an ATen op, it is torch's schema."""
        return self._op.schema if self._op.overload is None else torch_private.schema_of(self._op.overload)

    @property
    def device(self) -> Device:
        """The device that this runner is bound to; the CPU, if a user made it."""
        return self._device or _torch_device(self._place)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._op.call(*args, **kwargs)
        except TypeError as error:
            traceback = error.__traceback__
            if traceback is not None and traceback.tb_next is None:
                self.infer(*args, **kwargs)  # The call never began: this says what is missing or extra.
            raise

    def infer(self, /, *args: Any, **kwargs: Any) -> Any:
        """Checks a call and returns a TensorSpec for each output. Any tensor may be given as a TensorSpec."""
        try:
            return self._op.infer(*args, **kwargs)
        except Exception as error:
            translate(error, self.name)
            raise

    def empty(self, spec: TensorSpec) -> torch.Tensor:
        """A new contiguous tensor on this runner's device, not initialised."""
        if not isinstance(spec, TensorSpec):
            raise wrong_type("the argument of op.empty", "one TensorSpec", spec)
        try:
            # torch would only hand the call back to the bridge, which takes as long as allocating does.
            if self._allocate is not None and not torch_private.is_traced():
                return self._allocate(spec.shape, spec.dtype)
            return torch.empty(size=spec.shape, dtype=spec.dtype, device=self._place)
        except OutOfMemoryError:
            raise
        except unless_interrupt(RuntimeError, TypeError) as error:
            if min(spec.shape, default=0) < 0:
                raise ArgumentValueError(f"{spec} cannot be allocated before its extents are known") from None
            if self._device is not None and max(spec.shape, default=0) < 2**63:
                raise
            raise too_large(spec) from error

    def record(self, **details: Any) -> None:
        """Adds details, such as `tiling_key`, to this call's event if a profile is open."""
        if event := profiler.current_event():
            event.details.update(details)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return OpRunner, (self.name,)  # so that a module that holds one can be copied and saved

    def __repr__(self) -> str:
        return f"OpRunner({self.name!r})"


def bound_runner(op: Op, place: torch.device) -> OpRunner:
    runner = object.__new__(OpRunner)
    device = runner._device = indices.device_at(place) if place.type in plugins.enabled else None
    runner._op, runner._place, runner._allocate = op, place, None if device is None else bridge_of(device).empty
    return runner
