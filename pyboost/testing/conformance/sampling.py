"""Gathers an op's samples: pyboost's own, a plugin's, and for an ATen op, torch's."""

import torch

from ..._catalogue import import_all
from ...dispatcher.call.op import Args, Op
from ...dispatcher.decompose.primitives import DTYPES
from ...dispatcher.schema.enums import DTYPE_BY_ID
from ...dispatcher.signals import unless_interrupt
from .calls import check_on_cpu, seeded
from .declarations import samplers
from .maker import TensorMaker


class NoSamples(Exception):
    """Says why, and what to do about it."""


def samples_of(op: Op, device: str) -> dict[torch.dtype, list[Args]]:
    """The samples for each dtype that the device's kernels may take, float32 first."""
    load_built_in_samples()
    offered = {dtype for kernel in op.kernels[device] for dtype in kernel.dtypes or DTYPE_BY_ID.values()}
    offered &= set(DTYPES.get(op.name, offered))
    dtypes = sorted(offered, key=lambda dtype: (dtype != torch.float32, not dtype.is_floating_point, str(dtype)))
    samples = {dtype: registered_samples(op, dtype) for dtype in dtypes}

    advice = f"add some with @pyboost.testing.register_samples({op.name!r})"
    if op.overload is not None:
        try:
            from .opinfo import opinfo_samples
        except unless_interrupt(ImportError) as error:
            advice = f"torch's need `pip install expecttest`, the extra named opinfo ({error}); or {advice}"
        else:
            for dtype, cases in opinfo_samples(op, dtypes).items():
                samples[dtype] += cases
    if not any(samples.values()):
        raise NoSamples(f"it has no samples: {advice}")
    return samples


def load_built_in_samples() -> None:
    """Only a check needs them, while a plugin may import this package in every process."""
    import_all("pyboost.testing.samples")


def registered_samples(op: Op, dtype: torch.dtype) -> list[Args]:
    made = seeded(lambda: [sample for sampler in samplers.get(op.name, ()) for sample in sampler(TensorMaker(dtype))])
    samples = [op.bind(sample if isinstance(sample, tuple) else (sample,), {}) for sample in made]
    for args in samples:
        check_on_cpu(op, args)
    return samples
