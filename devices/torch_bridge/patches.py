"""What `enable_device` replaces in torch."""

import ctypes
import functools
import importlib
import threading
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ...dispatcher.signals import is_running
from ...dispatcher.torch_private import find, hide_from_dynamo

_C: Any = torch._C


def take_slot(name: str, module: object, is_alone: bool) -> None:
    """`is_alone` says that torch has no other device, such as a GPU."""
    # At its first backward the engine starts a thread if any device exists, and from then on forbids backward in forked
    # children. Let it look now, and it never starts one for ours. Beside a GPU, looking is what would start one.
    if is_alone:
        with torch.inference_mode(False), torch.enable_grad():
            torch.zeros((), device="cpu", requires_grad=True).backward()
    torch.utils.backend_registration.rename_privateuse1_backend(name)
    torch.utils.backend_registration.generate_methods_for_privateuse1_backend()
    torch._register_device_module(name, module)

    class Engine(_C._ImperativeEngine):  # type: ignore[misc]
        def run_backward(self, *args: Any, **kwargs: Any) -> Any:
            _set_multithreading(False)  # Each thread has its own setting.
            return _run_backward(self, *args, **kwargs)

    torch.autograd.Variable._execution_engine = Engine()


_run_backward, _set_multithreading = find("_C._ImperativeEngine.run_backward"), find("_C._set_multithreading_enabled")


def register_python_guard(refuse: Callable[[str], NoReturn]) -> None:
    """The little that torch lets Python give in place of a C++ guard and hooks. `refuse` is told what needs more."""

    class Guard(_C._acc.DeviceGuard):  # type: ignore[misc]
        type_ = property(functools.partial(_enter_guard, _C._autograd.DeviceType.PrivateUse1))

    class Hooks(_C._acc.PrivateUse1Hooks):  # type: ignore[misc]
        has_primary_context = is_built = is_available = property(functools.partial(_enter_guard, True))

    engine: Any = type(torch.autograd.Variable._execution_engine)
    run = engine.run_backward

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        try:
            return run(*args, **kwargs)
        except RuntimeError as error:
            if "getPinnedMemoryAllocator" in str(error):
                refuse("allocating pinned memory, as DDP does to find unused parameters,")
            raise
        except SystemError:
            if "error" not in vars(_guard):
                raise
        raise vars(_guard).pop("error")

    for function in _enter_guard, _put_error_aside, is_in_python_guard:
        hide_from_dynamo(function)
    _C._acc.register_python_privateuseone_hook(Hooks())
    _C._acc.register_python_privateuseone_device_guard(Guard())
    engine.run_backward = run_backward


class _GuardState(threading.local):
    error: BaseException  # that of a hook, for the engine to raise
    calls: tuple[()] | list[object] = ()  # an answer for each method that has been looked up and not called


_guard, _raise_pending = _GuardState(), ctypes.pythonapi.PyErr_Occurred  # ctypes raises what is set after such a call.


def _enter_guard(answer: object, owner: object) -> Callable[..., object]:
    """Looks up a method that ignores its argument, if any, and returns `answer`.

    An exception in such a method can abort the process, and C++ runs signal handlers between the lookup and the call.
    So the lookup notes that a call is open, and the call, which removes the note, is made of built-ins alone.
    """
    _put_error_aside()
    calls: list[object] = vars(_guard).setdefault("calls", [])
    method = functools.partial(next, iter(calls.pop, None))
    calls.append(answer)
    return method


def is_in_python_guard() -> bool:
    _put_error_aside()
    return bool(_guard.calls) or is_running(_enter_guard)


def _put_error_aside() -> None:
    """When a hook raises, C++ calls the guard while it unwinds, with the exception still set."""
    try:
        _raise_pending()
    except BaseException as error:
        if not is_running(_enter_guard):
            raise
        _guard.error = error


def serve_accelerator(**functions: Callable[..., Any]) -> None:
    """Replaces functions behind `torch.accelerator`, which so changes even for code that has imported from it."""
    for name, function in functions.items():
        setattr(_C, f"_accelerator_{name}", function)


def before_profiling_the_device(call: Callable[[], None]) -> None:
    profile: Any = torch.autograd.profiler.profile
    prepare = profile._prepare_trace

    def prepare_trace(self: Any) -> None:
        if self.use_device and self.profiler_kind == _C._profiler.ProfilerState.KINETO_PRIVATEUSE1_FALLBACK:
            call()
        prepare(self)

    profile._prepare_trace = prepare_trace


def compile_without_inductor(device_type: str) -> None:
    """Has the default backend hand a graph to `aot_eager` if it touches this device, for which it has no code."""
    backend: Any = torch._TorchCompileInductorWrapper
    with_inductor = backend.__call__

    def compile_graph(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        nodes = [node for part in graph.modules() if hasattr(part, "graph") for node in part.graph.nodes]
        values = torch.utils._pytree.tree_leaves([inputs, [node.meta.get("example_value") for node in nodes]])
        if any(isinstance(value, Tensor) and value.device.type == device_type for value in values):
            return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
        return with_inductor(self, graph, inputs, **options)

    backend.__call__ = compile_graph


def hide_from_data_parallel(device_type: str) -> None:
    module: Any = importlib.import_module("torch.nn.parallel.data_parallel")
    find = module._get_available_device_type
    module._get_available_device_type = lambda: None if (found := find()) == device_type else found


def default_to_gloo() -> None:
    """Keeps `init_process_group()` meaning gloo. torch would look for a backend of the new accelerator alone."""
    config: Any = torch.distributed.distributed_c10d.BackendConfig
    construct = config.__init__
    config.__init__ = lambda self, backend: construct(self, "gloo" if backend == "undefined" else backend)
