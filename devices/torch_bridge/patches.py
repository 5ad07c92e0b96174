"""The one list of what `enable_device` replaces in torch. docs/accelerator.md has it as a table, with the reasons."""

import ctypes
import gc
import itertools
import pkgutil
from collections.abc import Callable
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import torch
from torch import Tensor

from ...dispatcher.compiled import load
from ...dispatcher.decompose.primitives import lacks
from ...dispatcher.errors import Unsupported
from ...dispatcher.tensors import is_bare
from ...dispatcher.tracing import segments
from . import attention, device_module, interrupts, python_guard, storages, without_core
from .memory import Memory, memories, memory_at

Patch = Callable[[Any], Any]  # from what a name is bound to, to what takes its place

_C: Any = torch._C


def always(name: str) -> dict[str, Patch]:
    on_device = partial(_on_device, name)
    return {
        "torch.autograd.Variable._execution_engine": _engine,
        "torch.UntypedStorage.__new__": _around(storages.construct, name),
        "torch.UntypedStorage.new": on_device(lambda storage: memory_at(storage.device).new_storage(0)),
        "torch.UntypedStorage.resize_": on_device(storages.resize_),
        "torch.UntypedStorage.share_memory_": on_device(storages.refuse),
        "torch.UntypedStorage._share_fd_cpu_": on_device(storages.refuse),
        "torch.UntypedStorage._share_filename_cpu_": on_device(storages.refuse),
        "torch.UntypedStorage._byteswap": on_device(storages.refuse),
        # These lie under `torch.accelerator`, which so changes even for code that has imported from it.
        "torch._C._accelerator_isAllocatorInitialized": _instead(lambda: True),
        "torch._C._accelerator_emptyCache": _instead(_empty_caches),
        "torch._C._accelerator_emptyHostCache": _instead(lambda: None),
        "torch._C._accelerator_getDeviceStats": _of_an_index(Memory.stats),
        "torch._C._accelerator_resetPeakStats": _of_an_index(Memory.reset_peaks),
        "torch._C._accelerator_resetAccumulatedStats": _of_an_index(lambda memory: None),
        "torch._C._accelerator_getMemoryInfo": _of_an_index(Memory.free_and_total),
        "torch._C._accelerator_getDeviceCapability": _of_an_index(lambda memory: device_module.capability()),
        "torch._C._accelerator_synchronizeDevice": _of_an_index(lambda memory: memory.queue.synchronize()),
        "torch.accelerator.Graph": partial(_refusing_graph, name),
        "torch._tensor_str._Formatter.__init__": _around(_format_on_host, name),
        "torch.amp.GradScaler.unscale_": _around(_unscale, name),
        "torch._TorchCompileInductorWrapper.__call__": _around(_compile_graph, name),
        "torch.nn.DataParallel.forward": _around(_with_inputs_moved, name),
        "torch.nn.parallel.data_parallel._get_available_device_type": _around(_other_device_type, name),
        "torch.distributed.distributed_c10d.BackendConfig.__init__": _around(_default_to_gloo),
        "sys.unraisablehook": lambda report: partial(interrupts.on_unraisable, report),  # with no frame around it
    }


def unless_compiled(name: str) -> dict[str, Patch]:
    """What keeps a process right that has neither guard.cpp nor hooks.cpp, and words the errors for the rest."""
    on_device, queue = partial(_on_device, name), memory_at(0).queue
    return {
        "_signal.signal": _around(interrupts.set_handler),
        "_signal.getsignal": _around(interrupts.get_handler),
        # The guard in Python has one stream, and events that are always done. So these wait for the whole queue.
        "torch.Stream.synchronize": on_device(lambda stream: queue.synchronize()),
        "torch.Event.synchronize": on_device(lambda event: queue.synchronize()),
        "torch.Stream.query": on_device(lambda stream: queue.wait()),
        "torch.Event.query": on_device(lambda event: queue.wait()),
        "torch.Event.elapsed_time": on_device(lambda start, end: without_core.refuse("the time between two events")),
        "torch.Generator": partial(without_core.refusing_generator, name),
        "torch.UntypedStorage.to": _around(without_core.storage_to, name),
        "torch._C._accelerator_setDeviceIndex": _of_an_index(lambda memory: None),
        "torch._C._accelerator_exchangeDevice": _of_an_index(lambda memory: 0),
        "torch.autograd.profiler.profile._prepare_trace": _around(_prepare_trace),
    }


CPU_KERNELS_UNLESS_COMPILED: dict[str, Callable[..., Any]] = {
    "aten::_pin_memory": without_core.pin,
    "aten::is_pinned": without_core.is_pinned,
}


def apply(name: str) -> None:
    for path, patch in (always(name) | ({} if load.core else unless_compiled(name))).items():
        if torch.distributed.is_available() or not path.startswith("torch.distributed"):
            _replace(path, patch)
    # These two are entries in tables. A tracer takes a composite op apart by itself, and passes over a device's kernel.
    ForkingPickler.register(torch.UntypedStorage, partial(storages.reduce, name))
    attention.BY_PARTS.py_impl(_C.DispatchKey.CompositeImplicitAutograd)(partial(attention.by_parts, name))


def _replace(path: str, patch: Patch) -> None:
    owner_path, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(owner_path)
    replacement = patch(getattr(owner, name, None))  # An older torch lacks some.
    if owner in (torch.Stream, torch.Event):
        # `setattr` refuses a class that is written in C. A subclass would not do: torch's C++ makes instances of the
        # class itself, and programs may have imported it.
        (attributes,) = gc.get_referents(vars(owner))
        attributes[name] = replacement
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
    else:
        setattr(owner, name, replacement)


def _instead(replacement: object) -> Patch:
    return lambda original: replacement


def _of_an_index(function: Callable[[Memory], Any]) -> Patch:
    return _instead(lambda index: function(memory_at(index)))


def _around(function: Callable[..., Any], *first: Any) -> Patch:
    """`function` is given `first`, then the original, then the arguments of the call."""
    return lambda original: lambda *args, **kwargs: function(*first, original, *args, **kwargs)


def _on_device(device: str, replacement: Callable[..., Any]) -> Patch:
    """For a method, which stays as it is for the objects of other devices."""

    def method(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> Any:
        return (replacement if self.device.type == device else original)(self, *args, **kwargs)

    return _around(method)


def _empty_caches() -> None:
    for memory in memories.values():
        memory.empty_cache()


def _engine(original: object) -> object:
    run = _C._ImperativeEngine.run_backward
    run = run if load.core else partial(python_guard.run_backward, run)

    class Engine(_C._ImperativeEngine):  # type: ignore[misc]
        def run_backward(self, *args: Any, **kwargs: Any) -> Any:
            _C._set_multithreading_enabled(False)  # Each thread has its own setting.
            return run(self, *args, **kwargs)

    return Engine()


def _compile_graph(device: str, inductor: Any, self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
    """Takes over a graph that touches the device, for which the default backend has no code."""
    nodes = [node for part in graph.modules() if hasattr(part, "graph") for node in part.graph.nodes]
    values = torch.utils._pytree.tree_leaves([inputs, [node.meta.get("example_value") for node in nodes]])
    if any(isinstance(value, Tensor) and value.device.type == device for value in values):
        return segments.compile_graph(graph, inputs, device)
    return inductor(self, graph, inputs, **options)


def _refusing_graph(device: str, base: type | None) -> type:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise Unsupported(
            f"{device} cannot capture a torch.accelerator.Graph; torch.compile records and replays its launches"
        )

    return type("Graph", (base or object,), {"__new__": refuse})


def _format_on_host(device: str, construct: Any, self: Any, shown: Tensor) -> None:
    construct(self, shown.detach().cpu() if shown.device.type == device and is_bare(shown) else shown)


def _unscale(device: str, unscale: Any, self: Any, optimizer: Any) -> None:
    """torch inverts the scale in float64. For a device that lacks it, the host does."""
    scale = self._scale
    try:
        if lacks(device, torch.float64) and scale is not None and scale.device.type == device:
            self._scale = scale.cpu()
        unscale(self, optimizer)
    finally:
        self._scale = scale


def _other_device_type(device: str, find: Callable[[], str | None]) -> str | None:
    """Left alone, DataParallel would move a CPU model to the device, and then look for CUDA's scatter."""
    return None if (found := find()) == device else found


def _with_inputs_moved(device: str, forward: Any, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    first = next(itertools.chain(self.parameters(), self.buffers()), None)
    if first is not None and (place := first.device).type == device:
        args, kwargs = torch.utils._pytree.tree_map_only(Tensor, lambda tensor: tensor.to(place), (args, kwargs))
    return forward(self, *args, **kwargs)


def _default_to_gloo(construct: Any, self: Any, backend: str) -> None:
    """Keeps `init_process_group()` meaning gloo. torch would look for a backend of the new accelerator alone."""
    construct(self, "gloo" if backend == "undefined" else backend)


def _prepare_trace(prepare: Any, self: Any) -> None:
    if self.use_device and self.profiler_kind == _C._profiler.ProfilerState.KINETO_PRIVATEUSE1_FALLBACK:
        without_core.refuse("torch's profiler, to time ops on the device,")
    prepare(self)
