"""Launches as data: what a rule, or a whole compiled function, asks of a device's kernels."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..call.kernel import Kernel
from ..call.op import Args, Op
from ..errors import dtype_name
from ..tensors import strides_in_order
from .primitives import DTYPES


class View(NamedTuple):
    """A tensor in a graph. Buffers are numbered, and `offset` counts elements from the start of the buffer's root."""

    buffer: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def is_contiguous(self) -> bool:
        dense = strides_in_order(self.shape, range(len(self.shape)))
        return all(a == b for extent, a, b in zip(self.shape, self.strides, dense, strict=True) if extent > 1)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __repr__(self) -> str:
        strides = "" if self.is_contiguous else f" by {list(self.strides)}"
        offset = f" at {self.offset}" if self.offset else ""
        return f"%{self.buffer}:{dtype_name(self.dtype)}{list(self.shape)}{strides}{offset}"


@dataclass(frozen=True)
class Seed:
    """An argument that is drawn anew for each run. A graph takes its seeds after its tensors."""

    index: int


class Launch(NamedTuple):
    """One call of a kernel, with a View for each tensor. `results` are the roots of the buffers that it makes."""

    op: Op
    kernel: Kernel
    args: Args
    results: tuple[View, ...]

    @property
    def name(self) -> str:
        return self.op.name

    def __repr__(self) -> str:
        return f"{', '.join(map(repr, self.results))}{' = ' * bool(self.results)}{self.name}{self.args}"


class Check(NamedTuple):
    """The call of `op` is wrong if the one bool at `failed` is true. The launches that follow are safe either way."""

    failed: View
    op: str
    needs: str
    error: type[Exception]


@dataclass(eq=False)
class Graph:
    """Each buffer has one root, which is an input, a constant, a piece of scratch memory, or a launch's result.

    Calling the graph runs its launches, on a tensor for each input and then the seeds.
    """

    inputs: tuple[View, ...]
    seeds: int
    constants: dict[View, Tensor]
    scratch: tuple[View, ...]  # contiguous, and not initialised
    launches: tuple[Launch, ...]
    outputs: Any  # Views, as the function that was recorded returned its tensors
    checks: dict[int, list[Check]]  # by the number of launches that come before them
    run: Callable[..., Any] = field(init=False, repr=False)

    def __call__(self, *inputs: Any) -> Any:
        return self.run(*inputs)

    def peak_bytes(self) -> int:
        """The most that a run holds at once beside its inputs and constants, with each buffer freed when it can be."""
        sizes = {
            view.buffer: view.nbytes for view in views_in([self.scratch, [each.results for each in self.launches]])
        }
        uses = [{view.buffer for view in views_in([each.args, each.results])} for each in self.launches]
        first = {buffer: position for position, used in reversed(list(enumerate(uses))) for buffer in used}
        live, peak = {view.buffer for view in views_in(self.outputs)}, 0
        for position, used in reversed(list(enumerate(uses))):
            live = {buffer for buffer in live | used if first.get(buffer, 0) <= position}
            peak = max(peak, sum([sizes.get(buffer, 0) for buffer in live]))
        return peak

    def does_the_same_as(self, other: "Graph") -> bool:
        def parts(graph: Graph) -> tuple[Any, ...]:
            constants = {view: repr(tensor.tolist()) for view, tensor in graph.constants.items()}
            return graph.inputs, graph.seeds, graph.scratch, graph.launches, graph.outputs, graph.checks, constants

        return parts(self) == parts(other)

    def __str__(self) -> str:
        roots = {"input": self.inputs, "constant": self.constants, "scratch": self.scratch}
        declared = [f"{role} {view}" for role, views in roots.items() for view in views]
        return "\n".join([*declared, *map(repr, self.launches), f"return {self.outputs}"])


def views_in(value: Any) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from views_in(item)


def needed(steps: list[Launch | Check], buffers: set[int]) -> list[Launch | Check]:
    """Drops the primitives on which neither these buffers nor a check depends. Adds the rest's buffers to the set."""
    kept = []
    for step in reversed(steps):
        if isinstance(step, Launch) and step.name in DTYPES:
            (written,) = step.results or step.args[:1]
            if written.buffer not in buffers:
                continue
        buffers.update(view.buffer for view in views_in(step.args if isinstance(step, Launch) else step.failed))
        kept.append(step)
    return kept[::-1]
