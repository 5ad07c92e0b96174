"""Runs a Graph's launches on real tensors.

The graph is first laid out as instructions over a list of registers, so that a run looks nothing up: each instruction
calls one function on some registers, stores the result, and clears those that are not read again.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import indices, torch_private
from ..call import launches, outputs
from ..call.op import Args, Op
from ..call.steps import NeedsData
from ..device import Bridge, bridge_of
from ..errors import DeviceError, describe, named
from ..tensors import tensors_in
from .graph import Graph, Launch, Seed, View
from .primitives import DTYPES

Route = Callable[[Op, torch.device, Args], Any]


def draw_seed(generator: torch.Generator | None = None) -> int:
    return int(torch.randint(2**63 - 1, (), generator=generator, device="cpu"))


def replayer(graph: Graph, place: torch.device, route: Route) -> Callable[..., Any]:
    """A function of the graph's inputs and seeds. A fused op is sent down its `route`, since its kernel may refuse."""
    program = _Program(graph, bridge_of(indices.device_at(place)))
    for count in range(len(graph.launches) + 1):
        for failed, *error in graph.checks.get(count, ()):
            program.emit(program.bridge.check, failed, *error)
        if count < len(graph.launches):
            program.launch(graph.launches[count], place, route)
    answer = program.register_of(graph.outputs)
    instructions, initial = program.finish(answer), program.registers[len(graph.inputs) + graph.seeds :]

    def replay(*inputs: Any) -> Any:
        registers = [*inputs, *initial]
        for target, function, fetch, dead in instructions:
            registers[target] = function(*fetch(registers))
            for register in dead:
                registers[register] = None
        return registers[answer]

    return replay


class _Program:
    def __init__(self, graph: Graph, bridge: Bridge) -> None:
        self.bridge = bridge
        self.registers: list[Any] = [None] * (len(graph.inputs) + graph.seeds)
        self._instructions: list[tuple[int, Callable[..., Any], list[int]]] = []
        self._known: dict[View | Seed, int] = {view: register for register, view in enumerate(graph.inputs)}
        self._known.update({Seed(index): len(graph.inputs) + index for index in range(graph.seeds)})
        self._roots = {view.buffer: view for view in (*graph.inputs, *graph.constants, *graph.scratch)}
        self._constants = graph.constants

    def launch(self, launch: Launch, place: torch.device, route: Route) -> None:
        op, kernel, args, results = launch
        self._roots.update({view.buffer: view for view in results})
        if op.name not in DTYPES:
            made = self.emit(partial(_fused, partial(route, op, place), op, results), *args)
            for index, view in enumerate(results):
                self._known[view] = self._add(operator.itemgetter(index), [made])
        elif results:
            self._known[results[0]] = self.emit(_checked(launches.starter(op, kernel, place), op, results[0]), *args)
        else:
            self.emit(launches.starter(op, kernel, place), *args)

    def emit(self, function: Callable[..., Any], *args: Any) -> int:
        return self._add(function, [self.register_of(arg) for arg in args])

    def register_of(self, value: Any) -> int:
        if isinstance(value, (View, Seed)):
            if value not in self._known:
                assert isinstance(value, View)
                self._known[value] = self._make(value)
            return self._known[value]
        if isinstance(value, (tuple, list)):
            return self.emit(partial(_collect, type(value)), *value)
        return self._literal(value)

    def finish(self, answer: int) -> list[tuple[int, Callable[..., Any], Callable[[Any], Any], list[int]]]:
        finished, read_later = [], {answer}
        for target, function, sources in reversed(self._instructions):
            dead = [each for each in {target, *sources} - read_later if self.registers[each] is None]
            read_later.update(sources)
            finished.append((target, function, _fetcher(sources), dead))
        return finished[::-1]

    def _make(self, view: View) -> int:
        root = self._roots[view.buffer]
        layout = view.shape, view.strides, view.offset
        if root in self._constants:
            return self._literal(view_on(self.bridge, self._constants[root], view))
        if view == root:
            return self._add(partial(self.bridge.empty, view.shape, view.dtype), [])
        if view.dtype != root.dtype:
            return self._add(partial(view_on, self.bridge, view=view), [self.register_of(root)])
        return self._add(torch_private.restride, [self.register_of(root), *map(self._literal, layout)])

    def _literal(self, value: Any) -> int:
        self.registers.append(value)
        return len(self.registers) - 1

    def _add(self, function: Callable[..., Any], sources: list[int]) -> int:
        self._instructions.append((target := self._literal(None), function, sources))
        return target


def view_on(bridge: Bridge, root: Tensor, view: View) -> Tensor:
    """The tensor that a View stands for, from the one that its buffer's root does."""
    if view.dtype == root.dtype:
        return torch_private.restride(root, view.shape, view.strides, view.offset)
    start = int(root.storage_offset()) * root.itemsize // view.dtype.itemsize
    return bridge.tensor(root.untyped_storage(), view.dtype, start + view.offset, view.shape, view.strides)


def _fetcher(sources: list[int]) -> Callable[[Any], Any]:
    if len(sources) > 1:
        return operator.itemgetter(*sources)
    return operator.itemgetter(slice(sources[0], sources[0] + 1) if sources else slice(0))  # It must give a sequence.


def _collect(cls: type, *items: Any) -> Any:
    return cls(items)


def _checked(start: Callable[..., Tensor], op: Op, view: View) -> Callable[..., Tensor]:
    """The Views of a result were worked out for the layout that the primitive's contract promises."""
    _, dtype, shape, _, _ = view

    def run(*args: Any) -> Tensor:
        result = start(*args)
        if result.shape != shape or result.dtype is not dtype:
            raise named(DeviceError(f"its kernel returned {describe(result)}, but must return {view}"), op.name)
        return result if result.is_contiguous() else result.contiguous()

    return run


def _fused(run: Callable[[Args], Any], op: Op, views: Sequence[View], *args: Any) -> list[Tensor]:
    """The new outputs of a call, laid out as they were recorded: contiguous, and each in memory of its own."""
    found: list[Tensor] = []
    for result, view in zip(outputs.new_in(op, run(args)), views, strict=True):
        if not isinstance(result, Tensor) or (result.shape, result.dtype) != (view.shape, view.dtype):
            raise NeedsData  # The infer rule did not foresee this.
        is_whole = result.is_contiguous() and result.untyped_storage().nbytes() == result.nbytes
        if (
            not is_whole
            or result.is_conj()
            or result.is_neg()
            or outputs.shares_memory(result, tensors_in([args, found]))
        ):
            result = result.clone(memory_format=torch.contiguous_format)
        found.append(result)
    return found
