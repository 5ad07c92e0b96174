"""The private torch APIs that pyboost reads or calls. Nothing here replaces a name in torch.

Importing it never fails: an API that is missing raises only when it is called.
"""

import atexit
import contextlib
import functools
import importlib
import operator
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .errors import DeviceError
from .signals import unless_interrupt

_C: Any = torch._C

T = TypeVar("T")
Overload = Any  # torch._ops.OpOverload

_REQUIRED = (
    "_C._acc.create_empty_tensor",
    "_C._acc.DeviceGuard",
    "_C._acc.PrivateUse1Hooks",
    "_C._autograd.DeviceType.PrivateUse1",
    "_C._construct_storage_from_data_pointer",
    "_C._dispatch_get_registrations_for_dispatch_key",
    "_C._dispatch_has_kernel_for_dispatch_key",
    "_C._dynamo.guards._reinterpret_tensor",
    "_C._get_privateuse1_backend_name",
    "_C._ExcludeDispatchKeyGuard",
    "_C._ImperativeEngine",
    "_C._set_conj",
    "_C._set_multithreading_enabled",
    "_C._set_neg",
    "_C._should_allow_numbers_as_tensors",
    "_C.DispatchKeySet",
    "_ops.OpOverload.decompose",
    "_ops.OpOverload.redispatch",
    "autograd.Variable._execution_engine",
    "library.Library.fallback",
)


def find(path: str) -> Any:
    """`torch.<path>`, or else a function that says that it is missing."""
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except unless_interrupt(AttributeError):
        return functools.partial(_missing, path)


def _missing(path: str, *args: object, **kwargs: object) -> NoReturn:
    raise DeviceError(f"torch {torch.__version__} lacks torch.{path}; install one that has it, such as 2.13")


def check_present() -> None:
    """Refuses a torch that could not serve a plugin device."""
    for found in map(find, _REQUIRED):
        if isinstance(found, functools.partial):
            found()


# Tracers and transforms

PLAIN_TYPES = (
    Tensor,
    torch.nn.Parameter,
    find("_subclasses.fake_tensor.FakeTensor"),
    find("_subclasses.functional_tensor.FunctionalTensor"),
)
STAND_INS = PLAIN_TYPES[2:]
ABOVE_TRANSFORMS = "FuncTorchDynamicLayerFrontMode"
"""The dispatch key at which a call arrives before any transform of torch.func has seen it."""

needs_values = find("_subclasses.fake_tensor.DataDependentOutputException")
without_transforms = find("_C._DisableFuncTorch")
below_autograd = find("_C._AutoDispatchBelowAutograd")
share_storage = find("_C._is_alias_of")
set_grad_enabled = find("_C._set_grad_enabled")  # The public form takes ten times as long.
uncompiled = find("_disable_dynamo")  # `torch.compiler.disable`, without its import of the whole compiler

_dispatch_modes, is_jit_tracing = find("_C._len_torch_dispatch_stack"), find("_C._is_tracing")
_pop_modes = find("utils._python_dispatch._disable_current_modes")
_early_modes = find("_ops._len_torch_dispatch_stack_pre_dispatch")
_has_function_mode = find("_C._is_torch_function_mode_enabled")
is_profiling = find("_C._autograd._profiler_enabled")
_has_transforms = find("_C._are_functorch_transforms_active")
is_wrapped = find("_C._functorch.is_functorch_wrapped_tensor")

_function_modes, _function_mode_at = find("_C._len_torch_function_stack"), find("_C._get_function_stack_at")
pop_function_mode, push_function_mode = find("_C._pop_torch_function_stack"), find("_C._push_on_torch_function_stack")


def lone_device_mode() -> object:
    """The mode of `with torch.device(...)` or `set_default_device`, if it is the only function mode. Otherwise None."""
    if _has_function_mode() and _function_modes() == 1:
        mode = _function_mode_at(0)
        if type(mode).__module__ == "torch.utils._device":  # torch imports it on first use.
            return mode
    return None


def is_traced() -> bool:
    """Whether a call made now may be recorded or transformed."""
    return bool(
        is_dynamo_compiling()
        or _dispatch_modes()
        or _has_transforms()
        or is_jit_tracing()
        or forward_ad._current_level >= 0
        or (_has_function_mode() and _is_pre_dispatch())
    )


def is_recording() -> bool:
    """Whether `make_fx` is recording this thread's ops."""
    return _C._get_dispatch_mode(_C._TorchDispatchModeKey.PROXY) is not None


def comes_from_traced_inputs(tensor: Tensor) -> bool:
    """Whether `make_fx` has recorded how the tensor follows from its graph's inputs."""
    mode = _C._get_dispatch_mode(_C._TorchDispatchModeKey.PROXY)
    if mode is None or (slot := mode.tracer.tensor_tracker.get(tensor)) is None:
        return False
    nodes = {slot.proxy.node}
    for node in reversed(mode.tracer.graph.nodes):
        if node in nodes:
            nodes.update(node.all_input_nodes)
    return any(node.op == "placeholder" for node in nodes)


def is_functionalizing() -> bool:
    """Whether a graph is being rid of its views and writes, as torch.compile's are."""
    return _C._get_dispatch_mode(_C._TorchDispatchModeKey.FUNCTIONAL) is not None


def while_compiling(function: T) -> T:
    """torch.compile is to call it once, as it traces. The public form of this imports the whole compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def call_in_jit_trace(overload: Overload, args: Sequence[Any], tensor_slots: Sequence[int]) -> Any:
    """`jit.trace` has sizes as tensors, but gives a custom op only constants. This puts the sizes in their place."""
    state = _C._get_tracing_state()
    _C._set_tracing_state(None)  # It would warn that they become constants.
    try:
        plain = [x if slot in tensor_slots else tree_map_only(Tensor, Tensor.item, x) for slot, x in enumerate(args)]
    finally:
        _C._set_tracing_state(state)
    result, graph = overload(*plain), state.graph()
    node = graph.findAllNodes(overload._schema.name, False)[-1]
    for index, (given, recorded) in enumerate(zip(args, list(node.inputs()), strict=True)):
        is_list = isinstance(given, (tuple, list))
        user = recorded.node() if is_list else node
        for position, item in enumerate(given) if is_list else [(index, given)]:
            if isinstance(item, Tensor) and (kind := user.inputsAt(position).type()).kind() != "TensorType":
                cast = {"IntType": "aten::Int", "FloatType": "aten::Float"}[kind.kind()]
                number = graph.create(cast, [_C._get_value_trace(item)]).insertBefore(user).output()
                user.replaceInput(position, number.setType(kind))
    return result


_IS_OLD = torch.__version__ < "2.13"


def is_exporting() -> bool:
    """To code that torch 2.10 is compiling, the public form always says yes."""
    return bool(torch.compiler._is_exporting_flag if _IS_OLD else torch.compiler.is_exporting())


def can_break_graph() -> bool:
    """Whether torch.compile is at work on this thread. A fake kernel may ask."""
    return find("_guards.CompileContext.try_get")() is not None and not is_exporting()


def in_dispatch_mode() -> bool:
    return bool(_dispatch_modes())


def without_modes() -> Any:
    """A context with no dispatch mode, not even one of those that `torch.export` puts before the dispatcher."""
    return _pop_modes() if _dispatch_modes() or _early_modes() else contextlib.nullcontext()


def in_mode(mode: object, function: Callable[[], T]) -> T:
    """Calls a function with its ops sent to `mode.__torch_dispatch__`.

    A `TorchDispatchMode` also sets flags for all threads, and an interrupt can leave its `with` block open for good.
    """
    try:
        _C._push_on_torch_dispatch_stack(mode)
        return function()
    finally:
        _C._pop_torch_dispatch_stack(None)


def is_building_a_graph() -> bool:
    """Or working out shapes for one; as opposed to a mode that only counts or logs calls."""
    keys = _C._TorchDispatchModeKey
    modes = map(_C._get_dispatch_mode, (keys.PROXY, keys.FAKE, keys.FUNCTIONAL))
    return is_jit_tracing() or _is_pre_dispatch() or any(mode is not None for mode in modes)


def _is_pre_dispatch() -> bool:
    return bool(_C._dispatch_tls_is_dispatch_key_included(_C.DispatchKey.PreDispatch))


def transforms() -> list[str]:
    """Those of torch.func that are running, the outermost first: "Vmap", "Grad", "Jvp" or "Functionalize"."""
    return [layer.key().name for layer in _C._functorch.get_interpreter_stack() or ()]


_innermost_transform = find("_functorch.pyfunctorch.retrieve_current_functorch_interpreter")


def is_of_innermost_transform(tensor: Tensor) -> bool:
    return bool(_C._functorch.maybe_get_level(tensor) == _innermost_transform().level())


def below_transform() -> Any:
    return _innermost_transform().lower()


def below_functionalize(function: Callable[[Any], Any], args: Any) -> Any:
    """Calls a function that writes nothing, unseen by the innermost transform, which is `functionalize`."""
    api = find("_subclasses.functional_tensor.FunctorchFunctionalizeAPI")(_innermost_transform())
    unwrapped = api.unwrap_tensors(args)
    with api.redispatch_to_next():
        result = function(unwrapped)
    return api.wrap_tensors(result)


def is_in_forward_mode() -> bool:
    """False below autograd, where to ask a tensor for its tangent is an error."""
    key = _C.DispatchKey.AutogradFunctionality
    return forward_ad._current_level >= 0 and not _C._dispatch_tls_is_dispatch_key_excluded(key)


def forward_mode_on() -> Any:
    return forward_ad._set_fwd_grad_enabled(True)


def can_parse(schema: str) -> bool:
    """torch's schemas reserve a few words that Python does not."""
    try:
        _C.parse_schema(schema)
    except unless_interrupt(RuntimeError):
        return False
    return True


def base_of(tensor: Tensor) -> Tensor:
    """What autograd takes it to be a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


def saved_despite_writes(ctx: Any, versions: Sequence[int | None]) -> list[tuple[Any, bool]]:
    """`ctx.saved_tensors`, and for each whether it has changed since it had this version. torch would give none."""
    data = [None if was is None else saved.data for saved, was in zip(ctx._raw_saved_tensors, versions, strict=True)]
    changed = {i: t._version for i, t in enumerate(data) if isinstance(t, Tensor) and t._version != versions[i]}
    tensors = [data[index] for index in changed]
    _C._autograd._unsafe_set_version_counter(tensors, [versions[index] for index in changed])
    try:
        return [(tensor, index in changed) for index, tensor in enumerate(ctx.saved_tensors)]
    finally:
        _C._autograd._unsafe_set_version_counter(tensors, list(changed.values()))


def without_values(kind: type[Tensor], like: Tensor) -> Any:
    """An instance of a subclass that has a tensor's shape, dtype and device, and no memory."""
    return Tensor._make_wrapper_subclass(kind, like.shape, dtype=like.dtype, device=like.device)


no_torch_function = find("_C._disabled_torch_function_impl")
key_of_device: Callable[[str], str] = find("_C._dispatch_key_for_device")


# What users register with torch.library
#
# torch tells nobody of a registration, an import of pyboost may replace nothing in torch, and to ask on every call
# would cost more than a small op does. But `Library.impl` adds "namespace/op/key" to a set, and a set compares what it
# is given with each member of the same hash. So for every key of our own ops the set gets a member that has that hash,
# equals nothing, and reports that it was compared.

_BACKENDS = "CPU", "CUDA", "XPU", "MPS", "Meta", "PrivateUse1"
_KEYS = (
    *(kind + backend for kind in ("", "Autograd", "Autocast", "Sparse", "SparseCsr") for backend in _BACKENDS),
    *("CompositeExplicitAutograd", "Autograd", "ADInplaceOrView", "Functionalize", "FuncTorchBatched"),
)
_registered: set[str] = find("library._impls")
_listeners: dict[str, Callable[[], None] | None] = {}  # by overload, as in "pyboost/Mul"


class _Listening(str):
    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if listener := _listeners[self.rpartition("/")[0]]:
            listener()
        return False


def on_registration(overload: Overload, listener: Callable[[], None] | None) -> None:
    """Calls `listener` just before a kernel or a rule counts as registered for the overload, and at some removals."""
    name, rules = overload.name().replace("::", "/"), _dispatch_rules(overload)
    if name not in _listeners:
        _listeners[name] = None
        _registered.update([_Listening(f"{name}/{key}") for key in _KEYS])

    def register(*args: Any) -> Any:
        if listener:
            listener()
        return type(rules).register(rules, *args)

    rules.register, _listeners[name] = register, listener


def users_keys(overload: Overload) -> set[str]:
    """The dispatch keys under which it now has a user's kernel. "Python" stands for `register_torch_dispatch`.

    The set above cannot tell: a library takes its keys out again when it is collected, whoever has them by then.
    """
    kernels = re.findall(r"^(\w+)(?:\[alias\])?: (.*) :: ", _C._dispatch_dump(overload.name()), re.MULTILINE)
    keys = {key for key, origin in kernels if f" {__file__}:" not in origin}  # Ours are from `lasting_library`.
    return keys | {"Python"} if _dispatch_rules(overload)._data else keys


def _dispatch_rules(overload: Overload) -> Any:
    return torch._library.simple_registry.singleton.find(overload.name()).torch_dispatch_rules


def as_defaults(library: torch.library.Library) -> None:
    """Makes a library's kernels count as nobody's registration, so that users may register over them."""
    _registered.difference_update(library._op_impls)
    library._op_impls.clear()


def opinfo_database() -> Any:
    """The module that holds OpInfo. It takes seconds to import, and needs expecttest."""
    # The import freezes the flags of torch.backends, which the caller's other tests may want to set.
    backends = torch.backends.flags_frozen.__globals__
    flags = {name: value for name, value in backends.items() if name.endswith("nonbracketed_mutation_flag")}
    database = importlib.import_module("torch.testing._internal.common_methods_invocations")
    backends.update(flags)
    return database


OPINFO_USERS_OF_RANDOM = [
    f"torch.testing._internal.{module}" for module in ("common_methods_invocations", "opinfo.definitions.linalg")
]


def lasting_library(namespace: str, kind: str) -> torch.library.Library:
    """One that serves every atexit handler. torch would remove it before those that were registered early."""
    library = torch.library.Library(namespace, kind)
    for finalizer in _finalizers(library):
        finalizer.atexit = False
    _lasting.add(library)
    return library


def _finalizers(library: torch.library.Library) -> list[Any]:
    callbacks = [reference.__callback__ for reference in weakref.getweakrefs(library)]
    return [callback for callback in callbacks if isinstance(callback, weakref.finalize)]


class _LastAtExit:
    """An atexit handler, which Python drops once all have run. After that a kernel in Python could abort torch."""

    is_exiting = False  # A child of multiprocessing drops its parent's handlers without running them.

    def __call__(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if not self.is_exiting:
            return
        try:
            for function in after_exit_handlers:
                function()
        finally:
            for library in list(_lasting):
                destroy(library)


_lasting: weakref.WeakSet[torch.library.Library] = weakref.WeakSet()
after_exit_handlers: list[Callable[[], None]] = []
"""These run after every atexit handler, however early that was registered, and while the libraries still serve."""
atexit.register(_LastAtExit())


def destroy(library: torch.library.Library) -> None:
    library._destroy()
    for finalizer in _finalizers(library):  # Later, it would take the next ops of these names out of `torch.ops`.
        finalizer()


# Plugin devices


def backend_in_slot() -> str | None:
    """The backend that holds torch's one slot for an outside device, if any does."""
    name: str = _C._get_privateuse1_backend_name()
    return name if name != "privateuseone" or hasattr(torch, name) else None


register_device_module = find("_register_device_module")


def register_python_guard(method: Callable[[object], Any]) -> None:
    """A guard and hooks for the device, each of whose methods is `method(its answer)`."""
    kind = _C._autograd.DeviceType.PrivateUse1
    hooks = dict.fromkeys(["has_primary_context", "is_built", "is_available"], method(True))
    _C._acc.register_python_privateuseone_hook(type("Hooks", (_C._acc.PrivateUse1Hooks,), hooks)())
    _C._acc.register_python_privateuseone_device_guard(type("Guard", (_C._acc.DeviceGuard,), {"type_": method(kind)})())


def with_aot_autograd(graph: Any, inputs: Sequence[Any], lower: Callable[[Any], Any] | None = None) -> Any:
    """Compiles as `aot_eager` does. `lower(module)` makes of each graph of ATen ops a function of a list of inputs."""

    def compiler(module: Any, _: Any) -> Any:
        assert lower is not None
        function = lower(module)
        function._boxed_call = True
        return function

    options = {"fw_compiler": compiler, "bw_compiler": compiler} if lower else {}
    return torch._dynamo.lookup_backend("aot_eager")(graph, list(inputs), **options)


def hide_from_dynamo(kernel: Any) -> None:
    """At a break in a graph, torch.compile would trace any Python that an op runs. This costs a call nothing."""
    if code := getattr(getattr(kernel, "func", kernel), "__code__", None):
        frames = _C._dynamo.eval_frame
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(*[frames._FrameAction.SKIP] * 2))


def hide_methods_from_dynamo(*classes: type) -> None:
    for method in [value for kind in classes for value in vars(kind).values() if hasattr(value, "__code__")]:
        method._torchdynamo_disable = True  # Unlike a kernel, it may be called from a frame that is being traced.
        hide_from_dynamo(method)


tree_map_only = find("utils._pytree.tree_map_only")


def schema_of(overload: Overload) -> Any:
    return overload._schema


def overload_named(name: str) -> Overload:
    """For a name such as `aten::add.Tensor`. None if there is none, or if only TorchScript knows it."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    try:
        found = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
        return found if _C._dispatch_has_kernel(found.name()) else None
    except unless_interrupt(AttributeError):
        return None


def overloads_of(name: str) -> list[Overload]:
    """For a name such as `aten::add`."""
    namespace, _, packet = name.partition("::")
    found = getattr(getattr(torch.ops, namespace), packet, None)
    return [o for each in (found.overloads() if found else ()) if (o := overload_named(f"{name}.{each}"))]


def decomposition_of(overload: Overload) -> Callable[..., Any] | None:
    """torch's own rule for the overload, in Python."""
    importlib.import_module("torch._refs")  # It fills most of the table.
    return importlib.import_module("torch._decomp").decomposition_table.get(overload)  # type: ignore[no-any-return]


def forget_dispatch(overload: Overload) -> None:
    """A tracer remembers which kernel serves an op, and does not hear of a new one."""
    overload._dispatch_cache.clear()


def kernel_at(overload: Overload, key: str) -> Callable[..., Any]:
    return functools.partial(overload._op_dk, getattr(_C.DispatchKey, key))


def default_of(argument: Any) -> Any:
    """The default of an argument of a schema, which holds some as bare ids."""
    value = argument.default_value
    if isinstance(value, int) and "MemoryFormat" in str(argument.real_type):
        return (torch.contiguous_format, torch.preserve_format)[value]
    if isinstance(value, int) and "ScalarType" in str(argument.real_type):
        return {4: torch.int64}[value]
    return value


def has_kernel(name: str, key: str) -> bool:
    return bool(_C._dispatch_has_kernel_for_dispatch_key(name, key))


def ops_with_kernel(key: str) -> set[str]:
    return set(_C._dispatch_get_registrations_for_dispatch_key(key))


def takes_numbers(overload: Overload) -> bool:
    """Whether the overload can be called from Python with a number in a tensor's place."""
    return bool(_C._should_allow_numbers_as_tensors(overload.overloadpacket.__name__))


def direct(overload: Overload) -> Callable[..., Any]:
    """The overload without its Python wrapper."""
    return overload._op  # type: ignore[no-any-return]


def cpu_kernel(overload: Overload) -> Callable[..., Any]:
    """The overload's CPU kernel, to be used on device tensors where it touches no data."""
    return functools.partial(overload._handle.redispatch_boxed, _C.DispatchKeySet(_C.DispatchKey.CPU))


def without_autocast() -> Any:
    return _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_C.DispatchKey.AutocastPrivateUse1))


def below_autocast_and_autograd() -> Any:
    """A block in which ops are neither cast nor recorded, and neither views nor writes are tracked."""
    return _C._ExcludeDispatchKeyGuard(_keys_above_backend())


@contextlib.contextmanager
def above_autograd() -> Iterator[None]:
    """A block within a kernel, in which autograd follows ops again."""
    keys = _C.DispatchKeySet(_C.DispatchKey.AutogradFunctionality) | _C.DispatchKeySet(_C.DispatchKey.ADInplaceOrView)
    included, excluded = _C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set()
    with _C._ForceDispatchKeyGuard(included, excluded - keys), torch.enable_grad():
        yield


@functools.cache
def _keys_above_backend() -> Any:
    names = "AutocastCPU", "AutocastPrivateUse1", "AutogradFunctionality", "ADInplaceOrView"
    return functools.reduce(operator.or_, [_C.DispatchKeySet(getattr(_C.DispatchKey, name)) for name in names])


storage_at: Callable[[int, torch.device, int], Any] = find("_C._construct_storage_from_data_pointer")
"""From an address, a device and a size: a storage that owns nothing and cannot be resized."""

CAN_REPOINT = hasattr(torch.UntypedStorage, "_swap_data_ptr_")


def repoint(storage: Any, address: int, nbytes: int) -> None:
    """Gives a storage another address and size. torch swaps only with an equal or empty one, hence two steps."""
    storage._swap_data_ptr_(storage_at(0, storage.device, 0))
    storage._swap_data_ptr_(storage_at(address, storage.device, nbytes))


without_memory: Callable[[Sequence[int], torch.dtype], Tensor] = find("_C._acc.create_empty_tensor")
"""A contiguous tensor on index 0 of the plugin device, whose storage is empty."""

restride: Callable[[Tensor, Sequence[int], Sequence[int], int], Tensor] = find("_C._dynamo.guards._reinterpret_tensor")
"""`as_strided` with the offset counted from the tensor's own, and with no dispatch, check or tracking of the view."""


def placed(tensor: Tensor, address: int, place: torch.device, nbytes: int, block: object) -> Tensor:
    """Gives memory to a tensor that has none, in a third of the time that `set_` takes. It needs `CAN_REPOINT`."""
    storage: Any = tensor.untyped_storage()
    storage._swap_data_ptr_(storage_at(address, place, nbytes))
    storage.pyboost_block = block
    return tensor


def copy_lazy_bits(source: Tensor, target: Tensor) -> None:
    _C._set_conj(target, source.is_conj())
    _C._set_neg(target, source.is_neg())


def present_kernel(overload: Overload, key: str) -> Callable[..., Any]:
    """The kernel that an op has now. It can still be called once another has taken its place."""
    keys = _C.DispatchKeySet(getattr(_C.DispatchKey, key))
    return functools.partial(torch.library.get_kernel(overload, key).call_boxed, keys)


version_of: Callable[[Tensor], int] = operator.attrgetter("_version")
"""A tensor's version counter. An inference tensor has none, and raises RuntimeError."""


BINDINGS: dict[str, Any] = {
    "autograd": torch._C._autograd,
    "SavedTensor": torch._C._autograd.SavedTensor,
    "torch": torch._C._VariableFunctions,
    "Tensor": torch._C.TensorBase,
    **{name: getattr(torch._C, f"_{name}") for name in ("nn", "linalg", "special", "fft")},
    "_C": torch._C,
    "Module": torch.nn.Module,
    "record_function": torch.autograd.profiler.record_function,
    "engine": torch._C._ImperativeEngine,
}
"""Where the functions that a boost hooks are defined."""

HOOKED_MODULES = ("torch._tensor", "torch.nn.modules.module", "torch.autograd.profiler")


def idle_range() -> Any:
    """What `record_function` keeps of a range. This one has ended, and ending it again does nothing."""
    with torch.autograd.profiler.record_function("pyboost") as idle:
        return idle.record
