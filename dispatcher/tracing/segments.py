"""Runs the graph of ATen ops that `torch.compile` has made, as graphs of a device's launches.

The nodes are recorded in order, as a rule is, until one needs data or the host. What came before it is a segment,
which the device compiles or pyboost replays. That node is run as in eager code, and the next segment begins. All this
happens on the first run with each kind of input, so that sizes are plain numbers even where torch's are symbolic.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from .. import indices, plugins, profiler, torch_private
from ..arrays import graphs
from ..arrays.device import ArrayDevice
from ..caches import remember
from ..call import route, steps
from ..call.op import OPS
from ..call.steps import NeedsData
from ..decompose.decomposition import as_parts, has_primitives
from ..decompose.graph import Check, Graph, View, views_in
from ..decompose.recording import Recorder
from ..decompose.replay import draw_seed, replayer, view_on
from ..device import bridge_of, defines
from ..errors import DeviceError, Unsupported, describe
from ..kinds import kind_of
from ..signals import unless_interrupt
from ..tensors import map_tensors, tensors_in
from . import fused

Values = dict[Node, Any]

_MOST_KINDS = 64  # of the inputs of each segment
# A fused kernel's result need not have the strides that torch traced with. Nothing is written, so a copy will do.
_RESHAPES = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)


@dataclass
class Segment:
    place: torch.device
    stop: int  # the position of the first node that it leaves out
    graph: Graph
    inputs: list[View]  # one for each tensor that its nodes read. The graph has those that its launches do.
    results: Values  # as Views, for the nodes that later ones read
    checks: list[Check]
    epoch: object  # of the routes that it was recorded by
    compiled: Callable[..., Any] | None = None  # the device's own, on tensors
    run: Callable[..., Any] | None = None  # that or the replay; None if its nodes must run one by one


def compile_graph(module: GraphModule, inputs: Sequence[Any], device: str) -> Any:
    """A backend of `torch.compile`. A device with neither primitives nor a compiler would gain nothing by records."""
    if not (has_primitives(device) or defines(plugins.enabled[device], "compile")):
        return torch_private.with_aot_autograd(module, inputs)
    with fused.kept_whole():
        return torch_private.with_aot_autograd(module, inputs, partial(Runner, device=device))


class Runner:
    """Takes the inputs as one list, which it empties so that each tensor can be freed after its last use."""

    def __init__(self, module: GraphModule, device: str) -> None:
        nodes = list(module.graph.nodes)
        self.inputs = [node for node in nodes if node.op == "placeholder"]
        self.attributes = {node: _attribute(module, str(node.target)) for node in nodes if node.op == "get_attr"}
        self.nodes = [node for node in nodes if node.op == "call_function"]
        self.output = nodes[-1]
        self.last_use = {
            source: position
            for position, node in enumerate([*self.nodes, self.output])
            for source in node.all_input_nodes
        }
        self.is_recordable = [_is_recordable(node, device) for node in self.nodes]
        self.places = _places_of(self.nodes, device)
        # By position, then by the earlier nodes that a segment reads, then by the kind of their values.
        self.segments: dict[int, dict[tuple[Node, ...], dict[Hashable, Segment]]] = {}

    def __call__(self, inputs: list[Any]) -> Any:
        values, position = {**self.attributes, **dict(zip(self.inputs, inputs, strict=True))}, 0
        inputs.clear()
        while position < len(self.nodes):
            stop = position
            if self.is_recordable[position]:
                # As with any compiler, a mode does not see inside. torch has one on during a graph's first run.
                with torch_private.without_modes():
                    position, stop = indices.selecting(self.places[position], self._advance)(position, values)
            for node in self.nodes[position : stop + 1]:
                values[node] = _call(node, values.__getitem__)
            position = stop + 1
            if position < len(self.nodes):
                values = {node: value for node, value in values.items() if self.last_use.get(node, 0) >= position}
        return map_arg(self.output.args[0], values.__getitem__)

    def _advance(self, position: int, values: Values) -> tuple[int, int]:
        """Runs the segment that begins here, if it can. Returns the first and the last node to run by themselves."""
        segment, tensors = self._segment(position, values)
        return segment.stop if self._run(segment, tensors, values) else position, segment.stop

    def _segment(self, position: int, values: Values) -> tuple[Segment, list[Tensor]]:
        known, stale = self.segments.setdefault(position, {}), None
        for reads, by_kind in list(known.items()):
            key, tensors = _key(reads, values)
            if (segment := by_kind.get(key)) and segment.epoch is route.epoch:
                return segment, tensors
            stale = stale or segment
        reads, segment = self._record(position, values)
        _prepare(segment, stale)
        key, tensors = _key(reads, values)
        return remember(known.setdefault(reads, {}), key, segment, _MOST_KINDS), tensors

    def _record(self, start: int, values: Values) -> tuple[tuple[Node, ...], Segment]:
        place = self.places[start]
        recorder, epoch, stop = Recorder(place), route.epoch, start
        read: Values = {}
        made: Values = {}
        results: Values = {}

        def stand_in(node: Node) -> Any:
            if node not in made and node not in read:
                tensors: list[Tensor] = []
                if kind_of([values[node]], tensors) is None or not all(_is_plain(each, place) for each in tensors):
                    raise NeedsData
                read[node] = map_tensors(recorder.input, values[node])
            return made[node] if node in made else read[node]

        with recorder.recording(), torch_private.below_autocast_and_autograd():
            while stop < len(self.nodes) and self.is_recordable[stop] and self.places[stop] == place:
                node, count, seeds = self.nodes[stop], len(recorder.steps), recorder.seeds
                try:
                    result = as_parts(_call, node, stand_in)
                    if not all(tensor.device == place for tensor in tensors_in([result])):
                        raise NeedsData
                    described = recorder.views(result)
                    # An input's stand-in has another offset, and nothing around it.
                    if "as_strided" in str(node.target) and recorder.reads_an_input(map_arg(node.args, stand_in)):
                        raise NeedsData
                except unless_interrupt(Exception):  # If the call is wrong, it will say so when it is run.
                    del recorder.steps[count:]
                    recorder.seeds = seeds
                    break
                made[node], results[node], stop = result, described, stop + 1
        results = {node: views for node, views in results.items() if self.last_use.get(node, 0) >= stop}
        checks = [step for step in recorder.steps if isinstance(step, Check)]
        wanted = views_in([*results.values(), *[check.failed for check in checks]])
        graph = recorder.pure_graph(wanted)
        return tuple(read), Segment(place, stop, graph, recorder.inputs, results, checks, epoch)

    def _run(self, segment: Segment, tensors: list[Tensor], values: Values) -> bool:
        if segment.run is None:
            return False
        graph, bridge = segment.graph, bridge_of(indices.device_at(segment.place))
        roots = {view.buffer: (view, tensor) for view, tensor in zip(segment.inputs, tensors, strict=True)}
        given = [roots[view.buffer][1] for view in graph.inputs]
        try:
            with torch_private.below_autocast_and_autograd():
                found = segment.run(*given, *[draw_seed() for _ in range(graph.seeds)])
        except (Unsupported, NeedsData):  # A kernel has refused. The graph writes no input, so no harm is done.
            segment.run = None
            return False
        roots.update({view.buffer: (view, tensor) for view, tensor in zip(graph.outputs, found, strict=True)})

        def real(value: Any) -> Any:
            if isinstance(value, View):
                root, tensor = roots[value.buffer]
                return tensor if value == root else view_on(bridge, tensor, value)
            return type(value)(map(real, value)) if isinstance(value, (tuple, list)) else value

        for failed, *error in segment.checks:
            bridge.check(real(failed), *error)
        values.update({node: real(value) for node, value in segment.results.items()})
        return True


def _places_of(nodes: Sequence[Node], device: str) -> list[torch.device]:
    """The index that each node's result is on. One that gives no tensor there goes with the next that does."""
    places = [indices.current()]
    for node in reversed(nodes):
        found = (tensor.device for tensor in tensors_in([node.meta.get("val")]) if tensor.device.type == device)
        places.append(indices.place_of(next(found, places[-1])))
    return places[:0:-1]


def _is_plain(tensor: Tensor, place: torch.device) -> bool:
    is_held = not isinstance(device := indices.device_at(place), ArrayDevice) or tensor.dtype in device.dtypes
    return is_held and tensor.device == place and not (tensor.is_conj() or tensor.is_neg())


def _prepare(segment: Segment, stale: Segment | None) -> None:
    """Has the device compile a segment, unless it has compiled the same launches before the routes were dropped."""
    graph, place, device = segment.graph, segment.place, indices.device_at(segment.place)
    segment.run = graph.run = partial(as_parts, replayer(graph, place, route.launch))
    if not defines(device, "compile") or not graph.launches:
        return
    if isinstance(device, ArrayDevice):
        graph.run = graphs.over_arrays(device, graph.inputs, graph.run)
    if stale is not None and stale.compiled is not None and stale.graph.does_the_same_as(graph):
        stale.graph.run, segment.graph, segment.compiled = graph.run, stale.graph, stale.compiled
    if steps.interceptors:  # Shadow mode must see each kernel.
        return
    if segment.compiled is None:
        try:
            compiled = device.compile(graph)
        except Unsupported:
            return
        if not callable(compiled):
            raise DeviceError(f"{device.name}.compile must return a function, not {describe(compiled)}")
        segment.compiled = graphs.over_tensors(device, compiled) if isinstance(device, ArrayDevice) else compiled
    segment.run = profiler.watched("compiled graph", place.type, partial(_checked, segment.compiled, graph, place))


def _checked(compiled: Callable[..., Any], graph: Graph, place: torch.device, *inputs: Any) -> list[Tensor]:
    found = compiled(*inputs)
    layouts = [isinstance(t, Tensor) and (t.device, t.dtype, t.shape) for t in tensors_in([found])]
    if not isinstance(found, (tuple, list)) or layouts != [(place, view.dtype, view.shape) for view in graph.outputs]:
        raise DeviceError(f"what {place.type} compiled must return {list(graph.outputs)}, not {describe(found)}")
    return [tensor.contiguous() for tensor in found]


def _key(reads: Sequence[Node], values: Values) -> tuple[Hashable, list[Tensor]]:
    tensors: list[Tensor] = []
    kind = kind_of([values[node] for node in reads], tensors)
    return (
        kind,
        torch.get_default_dtype(),
        any(map(Tensor.is_conj, tensors)) or any(map(Tensor.is_neg, tensors)),
    ), tensors


def _call(node: Node, value_of: Callable[[Node], Any]) -> Any:
    function: Any = torch.ops.aten.reshape.default if node.target in _RESHAPES else node.target
    args, kwargs = map_arg((node.args, node.kwargs), value_of)
    return function(*args, **kwargs)


def _is_recordable(node: Node, device: str) -> bool:
    """Whether all that a node does is to compute its result on the device, from its arguments."""
    target: Any = node.target
    if not all(tensor.device.type == device for tensor in tensors_in([node.meta.get("val")])):
        return False
    if not hasattr(target, "namespace"):
        return getattr(target, "__module__", None) in ("_operator", "math", "torch")  # on sizes and tuples
    if target.namespace == "pyboost":
        is_known = any(target in op.torch_ops.values() for op in OPS.values() if device in op.kernels)
    else:
        is_known = target.namespace in ("aten", "prims", fused.NAMESPACE)
    return is_known and not torch_private.schema_of(target).is_mutable


def _attribute(module: GraphModule, path: str) -> Any:
    owner, _, name = path.rpartition(".")
    return getattr(module.get_submodule(owner), name)
