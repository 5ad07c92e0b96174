"""The private APIs of torch.distributed that checked groups use, and at the end the functions that they replace."""

import contextlib
import functools
import importlib
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ...dispatcher.torch_private import find, hide_from_dynamo

_C: Any = torch._C

T = TypeVar("T")

_record_functions = find("_C._autograd._enable_record_function")


def unprofiled(function: Callable[..., T], *args: Any) -> T:
    """Calls a function unseen by torch's profiler, which crashes if a Work that it saw outlives it."""
    try:
        _record_functions(False)
        return function(*args)
    finally:
        _record_functions(True)  # torch does not tell what it was.


def default_group() -> "torch.distributed.ProcessGroup":
    return torch.distributed.distributed_c10d._get_default_group()


def groups_by_name() -> dict[str, "torch.distributed.ProcessGroup"]:
    return {name: group for group, name in torch.distributed.distributed_c10d._world.pg_names.items()}


def store_of_default_backend(store: "torch.distributed.Store", group_name: str) -> "torch.distributed.Store":
    """The part of a rendezvous's store that `init_process_group` hands to the CPU's backend."""
    for prefix in ("default_pg", f"{group_name}/", "cpu/"):
        store = torch.distributed.PrefixStore(prefix, store)
    return store


def attach_gloo(group: Any, gloo: object, device_types: Sequence[str]) -> None:
    """Gives a group written in Python the backend that its name, `DeviceMesh` and the like rely on."""
    group._set_default_backend(group.BackendType.GLOO)
    for device_type in device_types:
        group._register_backend(torch.device(device_type), group.BackendType.GLOO, gloo)


graphs_may_wait: Callable[[], bool] = find("_C._distributed_c10d._allow_inflight_collective_as_graph_input")
"""Whether `wait_tensor` is to wait for eager collectives too. It knows those that are registered."""
register_work: Callable[[Tensor, Any], None] = find("_C._distributed_c10d._register_work")


def has_backend_but_gloo(boxed_group: Any, place: torch.device) -> bool:
    group = torch.distributed.ProcessGroup.unbox(boxed_group)
    if torch.device(place.type) not in group._device_types:
        return False
    return not isinstance(group._get_backend(place), torch.distributed.ProcessGroupGloo)


def wait_for(boxed_work: Any) -> None:
    torch.distributed.Work.unbox(boxed_work).wait()


def finished_work(result: list[Tensor]) -> Any:
    future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
    future.set_result(result)
    return find("_C._distributed_c10d._create_work_from_future")(future).boxed()


def wait_tensor(tensor: Tensor) -> None:
    torch.ops._c10d_functional.wait_tensor(tensor)


def on_new_timeout(gloo: Any, callback: Callable[[Any], None]) -> None:
    """Up to 2.13, torch sets a group's timeout on its backend alone, which must be of a class written in Python."""
    gloo._set_default_timeout = callback


def backend_methods(gloo: object, methods: Iterable[str]) -> list[str]:
    """Those of a group's methods that its backend has too, under any of their names."""
    return [
        name for name in (*methods, "_allgather_base", "_reduce_scatter_base", "alltoall_base") if hasattr(gloo, name)
    ]


def name_group(group: Any, name: str, description: str) -> None:
    group._set_group_name(name)
    group._set_group_desc(description)


def source_rank(work: "torch.distributed.Work") -> int:
    return work._source_rank()


def add_private_names(group_class: Any, work_class: Any) -> None:
    """Makes subclasses of ProcessGroup and Work answer to the private names under which torch calls them too."""
    group_class._allgather_base = group_class.all_gather_single
    group_class._reduce_scatter_base = group_class.reduce_scatter_single
    work_class._source_rank = work_class.source_rank


def in_backward() -> bool:
    return bool(_C._current_graph_task_id() != -1)


def runs_backward(frame: types.FrameType) -> bool:
    """Whether a thread enters autograd's engine from this frame: torch's own, or a plugin device's wrapper."""
    return frame.f_code.co_name in ("_engine_run_backward", "run_backward")


def after_backward(callback: Callable[[], None]) -> None:
    """Runs this at the end of the current backward pass, before the callbacks that are queued later."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def has_rebuilt_buckets(model: Any) -> bool:
    return bool(model._has_rebuilt_buckets)


def bucket_parameters(model: Any) -> list[list[Tensor]]:
    """Those of each of DDP's buckets. torch tells them only together with zeros of the buckets' sizes."""
    return [bucket.parameters() for bucket in model.reducer._get_zeros_like_grad_buckets()]


def has_uneven_inputs(model: Any) -> bool:
    """Whether it has been in `join`, after which its ranks have taken different numbers of steps."""
    return bool(model._join_config.enable)


def lets_replicas_drift(model: Any) -> bool:
    """Local SGD does so on purpose: by torch's hook, or by a step inside `no_sync`."""
    hooks = [getattr(hook, "__name__", "") for hook, _ in getattr(model, "_comm_hooks", ())]
    return "post_localSGD_hook" in hooks or not model.require_backward_grad_sync


def shadows_backward() -> bool:
    """Whether the caller is a rank in `DDP.join` that has run out of data, and reduces zeros in place of gradients."""
    return any(map(is_shadowing, (frame for frame, _ in traceback.walk_stack(sys._getframe()))))


def is_shadowing(frame: types.FrameType) -> bool:
    return frame.f_code.co_name == "_match_all_reduce_for_bwd_pass"


def below_backend_select(op: Any) -> Callable[[Any, Sequence[Any]], Any]:
    """Given a call's dispatch keys and arguments, the result passes it on to its device's kernel."""
    later, redispatch = _C._dispatch_keyset_full_after(_C.DispatchKey.BackendSelect), op._handle.redispatch_boxed
    return lambda keys, args: redispatch(keys & later, *args)


def has_meta(keys: Any) -> bool:
    return bool(keys.has(_C.DispatchKey.Meta))


def destroy_library(library: Any) -> None:
    library._destroy()


def gloo_options(timeout: Any, like: Any) -> Any:
    """For a gloo backend that shares another's devices, each of which is a thread and several open files."""
    options = torch.distributed.ProcessGroupGloo._Options()  # type: ignore[attr-defined]
    options._devices, options._threads, options._timeout = like.options._devices, like.options._threads, timeout
    return options


def is_seeding_a_dtensor() -> bool:
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
    return "torch.distributed.tensor._random" in modules


def clear_dtensor_caches() -> None:
    """DTensor's caches take equal meshes for one, and so keep the names of groups that may be gone."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("torch.distributed.tensor.")]
    if not modules:
        return
    importlib.import_module("torch.distributed.tensor.debug")._clear_sharding_prop_cache()
    for module in modules:
        for name, value in vars(module).copy().items():
            if name == "_planner_cache":
                value.clear()
            elif isinstance(value, functools._lru_cache_wrapper):
                value.cache_clear()


# Each of these replaces a name in torch for the rest of the process. docs/distributed-transport.md lists them.


@functools.cache
def allow_monitored_barrier(group_class: Any) -> None:
    """torch's function refuses every backend that is not called "gloo"."""
    c10d: Any = torch.distributed
    original = c10d.monitored_barrier

    @functools.wraps(original)
    def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> Any:
        target = c10d.group.WORLD if group is None else group
        if isinstance(target, group_class):
            return target.monitored_barrier(timeout, wait_all_ranks)
        return original(group, timeout, wait_all_ranks)

    c10d.monitored_barrier = c10d.distributed_c10d.monitored_barrier = monitored_barrier


@functools.cache
def compress_in_python(group_class: Any) -> None:
    """DDP's C++ hook for float16 cannot read a future that was made in Python. torch has the same hook in Python."""
    model_class: Any = torch.nn.parallel.DistributedDataParallel
    original = model_class._register_builtin_comm_hook

    def register(self: Any, comm_hook_type: Any) -> Any:
        if comm_hook_type.name != "FP16_COMPRESS" or not isinstance(self.process_group, group_class):
            return original(self, comm_hook_type)
        from torch.distributed.algorithms.ddp_comm_hooks import default_hooks  # It takes long to import.

        return self.register_comm_hook(self.process_group, default_hooks.fp16_compress_hook)

    model_class._register_builtin_comm_hook = register


def surround_ddp(*contexts: Callable[[Any], contextlib.AbstractContextManager[None]]) -> None:
    """Puts three of DDP's steps in these contexts: building its reducer, starting a forward pass, sending buffers."""
    model_class: Any = torch.nn.parallel.DistributedDataParallel

    def surrounded(original: Callable[..., Any], context: Callable[[Any], Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return original(self, *args, **kwargs)
            with context(self):
                return original(self, *args, **kwargs)

        hide_from_dynamo(method)
        return method

    for name, context in zip(("_ddp_init_helper", "_pre_forward", "_sync_module_buffers"), contexts, strict=True):
        setattr(model_class, name, surrounded(getattr(model_class, name), context))


@functools.cache
def retry_store_creation(with_second_try: Callable[[Callable[[], Any], Callable[[], Any]], Any]) -> None:
    """The last world's store may close even as torch connects to it, before it has called any code of a backend's."""
    module: Any = importlib.import_module("torch.distributed.rendezvous")
    original = module._create_c10d_store

    def create(*args: Any, **kwargs: Any) -> Any:
        attempt = functools.partial(original, *args, **kwargs)
        return with_second_try(attempt, attempt)

    module._create_c10d_store = create


_objects = threading.local()


@contextlib.contextmanager
def objects_as_weights() -> Iterator[None]:
    """Up to 2.13, makes this thread's functions for objects use `torch.save` and `torch.load(weights_only=True)`."""
    _replace_picklers()
    _objects.are_weights = True
    try:
        yield
    finally:
        _objects.are_weights = False


@functools.cache
def _replace_picklers() -> None:
    def either(usual: Any, **strict: Callable[..., Any]) -> Callable[[Any], Any]:
        def make(file: Any) -> Any:
            methods = {name: functools.partial(function, f=file) for name, function in strict.items()}
            return types.SimpleNamespace(**methods) if getattr(_objects, "are_weights", False) else usual(file)

        return make

    module: Any = torch.distributed.distributed_c10d
    module._pickler = either(module._pickler, dump=torch.save)
    module._unpickler = either(module._unpickler, load=functools.partial(torch.load, weights_only=True))
