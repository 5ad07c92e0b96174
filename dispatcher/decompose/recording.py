"""Runs code on tensors that have no memory, and keeps the launches that it would have made.

While a thread records, the device's memory hands out addresses with nothing behind them, and a kernel's step notes the
call and returns such a tensor. Whatever would look at a value raises `NeedsData`. So what has been recorded can depend
on nothing but the layouts of the stand-ins and the other arguments.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from .. import indices, profiler
from ..call import outputs
from ..call.kernel import Kernel
from ..call.op import Args, Op
from ..call.steps import NeedsData, thread
from ..device import bridge_of
from ..schema.spec import TensorSpec
from ..signals import unless_interrupt
from ..tensors import bytes_needed
from .graph import Check, Graph, Launch, Seed, View, needed, views_in
from .primitives import DTYPES

_FIRST_ADDRESS = 1 << 62  # beyond those of real memory, and those that are made up for opaque memory


class Recorder:
    def __init__(self, place: torch.device, most_constant_bytes: float = math.inf) -> None:
        self.steps: list[Launch | Check] = []
        self.inputs: list[View] = []
        self.seeds = 0
        self._bridge = bridge_of(indices.device_at(place))
        self._next_address = _FIRST_ADDRESS
        self._roots: dict[int, View] = {}  # by address
        self._constants: dict[View, Tensor] = {}
        self._room_for_constants = most_constant_bytes
        self._scratch: list[View] = []

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        before = thread.recorder
        try:
            thread.recorder = self
            with profiler.paused():
                yield
        finally:
            thread.recorder = before

    def reserve(self, nbytes: int) -> int:
        """The address of a new storage."""
        address = self._next_address
        self._next_address += nbytes + 16 - nbytes % 16
        return address

    def input(self, tensor: Tensor) -> Tensor:
        """A stand-in for the graph's next input. It has a buffer of its own, which begins at its first element."""
        shape, strides = tensor.shape, tensor.stride()
        storage = self._bridge.storage(bytes_needed(0, shape, strides, tensor.itemsize))
        stand_in = self._bridge.tensor(storage, tensor.dtype, 0, shape, strides)
        self.inputs.append(self._new_root(stand_in))
        return stand_in

    def constant(self, tensor: Tensor) -> None:
        """Lets launches read a real tensor, which nothing will ever write."""
        if tensor.data_ptr() not in self._roots:
            self._constants[self._new_root(tensor)] = tensor
            self._room_for_constants -= tensor.nbytes
            if self._room_for_constants < 0:
                raise NeedsData

    def seed(self) -> Seed:
        self.seeds += 1
        return Seed(self.seeds - 1)

    def check(self, failed: Tensor, op: str, needs: str, error: type[Exception]) -> None:
        self.steps.append(Check(self.view(failed), op, needs, error))

    def launch(self, op: Op, kernel: Kernel, args: Args) -> Any:
        """Notes a call of a kernel, and returns stand-ins for its result."""
        new = _new_outputs(op, args)
        given = self.views(args)
        made = [self._bridge.empty(spec.shape, spec.dtype) for spec in new]
        self.steps.append(Launch(op, kernel, given, tuple(map(self._new_root, made))))
        return outputs.result_of(op, args, made)

    def views(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.view(value)
        if isinstance(value, (tuple, list)):
            return (list if isinstance(value, list) else tuple)([self.views(item) for item in value])
        return value

    def view(self, tensor: Tensor) -> View:
        storage = tensor.untyped_storage()
        address, offset = storage.data_ptr(), int(tensor.storage_offset())
        root = self._roots.get(address)
        if tensor.is_conj() or tensor.is_neg() or (root is None and address < _FIRST_ADDRESS):
            raise NeedsData  # A View cannot say what it is.
        if root is None:
            is_whole = tensor.is_contiguous() and tensor.nbytes == storage.nbytes()
            length = -(-storage.nbytes() // tensor.itemsize)
            root = self._new_root(tensor if is_whole else self._bridge.empty((length,), tensor.dtype), address)
            self._scratch.append(root)
        elif tensor.itemsize > root.dtype.itemsize and root in self.inputs:
            raise NeedsData  # Whether that is possible depends on the input's offset.
        return View(root.buffer, tensor.dtype, tuple(tensor.shape), tensor.stride(), offset)

    def reads_an_input(self, value: Any) -> bool:
        return not {view.buffer for view in self.inputs}.isdisjoint(view.buffer for view in views_in(self.views(value)))

    def graph(self, results: Any) -> Graph:
        """What has been recorded, as far as it leads to these Views or writes to an input."""
        used = {view.buffer for view in (*views_in(results), *self.inputs)}
        launches: list[Launch] = []
        checks: dict[int, list[Check]] = {}
        for step in needed(self.steps, used):
            if isinstance(step, Launch):
                launches.append(step)
            else:
                checks.setdefault(len(launches), []).append(step)
        return self._graph(self.inputs, launches, results, checks, used)

    def pure_graph(self, wanted: Iterable[View]) -> Graph:
        """For code that writes to no input: the launches that make these Views' buffers, whose roots it returns."""
        made = {view.buffer for view in wanted} - {view.buffer for view in self.inputs}
        roots = tuple([root for root in self._roots.values() if root.buffer in made])
        used = set(made)
        launches = [step for step in needed(self.steps, used) if isinstance(step, Launch)]
        return self._graph([view for view in self.inputs if view.buffer in used], launches, roots, {}, used)

    def _graph(
        self, inputs: list[View], launches: list[Launch], results: Any, checks: dict[int, list[Check]], used: set[int]
    ) -> Graph:
        constants = {view: tensor for view, tensor in self._constants.items() if view.buffer in used}
        scratch = tuple([view for view in self._scratch if view.buffer in used])
        return Graph(tuple(inputs), self.seeds, constants, scratch, tuple(launches), results, checks)

    def _new_root(self, tensor: Tensor, address: int | None = None) -> View:
        root = View(len(self._roots), tensor.dtype, tuple(tensor.shape), tensor.stride())
        self._roots[address or tensor.untyped_storage().data_ptr()] = root
        return root


def _new_outputs(op: Op, args: Args) -> list[TensorSpec]:
    """For a fused kernel, only if all that it does can be told beforehand."""
    if op.name in DTYPES:
        return [] if op.written_slots else [op.infer(*args)]
    is_in_place = op.written_slots == (0,) and not op.schema.args[0].keyword_only and len(op.schema.returns) == 1
    if (op.written_slots and not is_in_place) or op.schema.view or op.schema.is_comm_op or "as_strided" in op.name:
        raise NeedsData
    if not outputs.are_tensors(op) or not all(tensor.numel() for tensor in op.written(args)):
        raise NeedsData
    try:
        specs = outputs.new_in(op, op.apply(op.infer, *args))
    except unless_interrupt(Exception):
        raise NeedsData from None  # The kernel will have its own view of this call.
    if not all(type(spec) is TensorSpec and min(spec.shape, default=0) >= 0 for spec in specs):
        raise NeedsData
    return specs
