"""Makes a Device torch's PrivateUse1 device. This changes the whole process, and cannot be undone."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from ...dispatcher import Device, indices, torch_private
from ...dispatcher.call.aten import ATEN_OPS, is_composite, op_of
from ...dispatcher.call.op import Op
from ...dispatcher.call.policy import COPY
from ...dispatcher.compiled import load
from ...dispatcher.decompose.forms import in_place_forms
from ...dispatcher.device import Bridge
from ...dispatcher.errors import Unsupported
from . import (
    attention,
    autocast,
    collectives,
    copies,
    device_module,
    interrupts,
    patches,
    plumbing,
    python_guard,
    rnn_cells,
)
from .constants import constant
from .entry import composite_entry, entry
from .fallback import serve_in_core
from .host import on_host
from .memory import Memory, memories
from .queue import Queue

_KEY, _AUTOGRAD_KEY = "PrivateUse1", "AutogradPrivateUse1"
_COMPOSITE_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")
# Their composite kernels would look for a backend's own kernel, or refuse the device.
_NOT_PORTABLE = ("aten::convolution", "aten::_convolution", "aten::convolution_backward", "aten::mode.values")
_OTHER_LAYOUTS = {"Sparse": "sparse", "SparseCsr": "sparse", "Quantized": "quantized", "NestedTensor": "nested"}

_libraries: dict[str, torch.library.Library] = {}  # A library's kernels last only as long as it does.
_registered: set[tuple[str, str]] = set()


def install(devices: list[Device], is_alone: bool) -> None:
    """There is a Device for each index. `is_alone` says that torch has no other device, such as a GPU."""
    # At its first backward the engine starts a thread if any device exists, and from then on forbids backward in forked
    # children. Let it look now, and it never starts one for ours. Beside a GPU, looking is what would start one.
    if is_alone:
        with torch.inference_mode(False), torch.enable_grad():
            torch.zeros((), device="cpu", requires_grad=True).backward()
    device = devices[0].name
    torch.utils.backend_registration.rename_privateuse1_backend(device)
    torch.utils.backend_registration.generate_methods_for_privateuse1_backend()
    for index, each in enumerate(devices):
        _add_index(each, torch.device(device, index))
    torch_private.register_device_module(device, device_module.create(device))
    interrupts.hide_from_dynamo()
    patches.apply(device)
    _install_guard_and_hooks()

    _install_plumbing(device)
    plumbed = {name for name, _ in _registered}
    _install_entries(device)
    with_entry = {name for name in torch_private.ops_with_kernel("CPU") - plumbed if name.startswith("aten::")}
    _registered.update((name, _KEY) for name in serve_in_core(with_entry))
    _library("_").fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name, kernel in autocast.kernels(device).items():
        _register(name, kernel, "AutocastPrivateUse1")
    if torch.distributed.is_available():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns that its kernels, which refuse the device, are replaced.
            for name, kernel in collectives.kernels().items():
                _register(name, kernel, _KEY)


def _add_index(device: Device, place: torch.device) -> None:
    indices.devices.append(device)
    indices.places.append(place)
    memory = memories[place] = Memory(queue := Queue(device, place))
    device._bridge = Bridge(
        memory.buffer,
        memory.host_tensor,
        memory.empty,
        partial(on_host, memory),
        partial(_claim, place.type),
        partial(constant, memory),
        (queue.observe,) if queue.is_asynchronous else (),
        memory.new_storage,
        memory.tensor,
        queue.check,
    )


def _install_guard_and_hooks() -> None:
    if load.core is not None:
        load.core.register_guard([memory.queue for memory in memories.values()], indices.place_of)
        load.core.register_hooks()
        return
    interrupts.wrap_handlers()
    python_guard.register()
    for name, kernel in patches.CPU_KERNELS_UNLESS_COMPILED.items():
        _register(name, kernel, "CPU")


def _install_plumbing(device: str) -> None:
    for name, kernel in (plumbing.kernels() | copies.kernels()).items():
        _register(f"aten::{name}", kernel, _KEY)
    # These keys would resolve a lazy view by copying it, which would come back here without end.
    _register("aten::_copy_from", torch.library.fallthrough_kernel, "Conjugate", "Negative")
    # Without this, Module.to replaces each Parameter, and so unties tied weights.
    _register("aten::_has_compatible_shallow_copy_type", _can_swap_data, _KEY, _AUTOGRAD_KEY)
    for key, layout in _OTHER_LAYOUTS.items():
        _library("_").fallback(partial(_refuse_layout, device, layout), f"{key}{_KEY}")
    # This answer keeps nn.TransformerEncoder from packing its input into a nested tensor.
    _register("aten::_nested_tensor_from_mask_left_aligned", lambda tensor, mask: False, _KEY)
    _register("aten::_thnn_fused_lstm_cell", rnn_cells.lstm_cell, _KEY, _AUTOGRAD_KEY)
    _register("aten::_thnn_fused_gru_cell", rnn_cells.gru_cell, _KEY, _AUTOGRAD_KEY)
    _register(attention.WHOLE.name(), attention.entry(device), _KEY, _AUTOGRAD_KEY)
    _register(attention.BY_PARTS.name(), partial(attention.by_parts, device), _KEY, _AUTOGRAD_KEY)


def _install_entries(device: str) -> None:
    entries: dict[int, Callable[..., Any]] = {}  # by id, since an overload's hash and name are slow

    def by_overload(overload: torch_private.Overload, /, *args: Any, **kwargs: Any) -> Any:
        if (found := entries.get(id(overload))) is None:
            op = op_of(overload)
            found = entries[id(op.overload)] = entry(op)
        return found(*args, **kwargs)

    torch_private.hide_from_dynamo(by_overload)
    _library("_").fallback(by_overload, _KEY)

    # A composite kernel beats a fallback, and would turn one `add` into an `empty` and an `add.out`.
    composite = set().union(*map(torch_private.ops_with_kernel, _COMPOSITE_KEYS))
    for name in {*(composite & torch_private.ops_with_kernel("CPU")), *_NOT_PORTABLE}:
        if name.startswith("aten::") and name != "aten::_pin_memory":
            overload = torch_private.overload_named(name)
            if not overload.is_view:
                _register(name, partial(by_overload, overload), _KEY)
    for op in list(ATEN_OPS.values()):
        _claim(device, op)


def _claim(device: str, op: Op) -> None:
    """Has torch hand over the calls that a kernel of `op` may serve, rather than take them apart."""
    if op.overload is None:
        for equivalent in op.equivalents:
            _claim(device, equivalent.op)
    elif op.name != COPY:  # torch brings every copy to `_copy_from`.
        has_kernel = op.has_kernel(device)
        if not is_composite(op):
            if has_kernel or op.equivalents:
                _register(op.name, entry(op), _KEY)
            for form in in_place_forms(op) if device in op.kernels else ():
                if not is_composite(form):
                    _register(form.name, entry(form), _KEY)
        elif has_kernel:
            _register(op.name, composite_entry(op), _KEY, _AUTOGRAD_KEY)
            torch_private.forget_dispatch(op.overload)


def _refuse_layout(device: str, layout: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise Unsupported(f"{device} holds no {layout} tensors; use dense ones, or keep this part on the CPU")


def _can_swap_data(tensor: Tensor, other: Tensor) -> bool:
    return all(t.layout == torch.strided and not (t.is_meta or t.is_quantized or t.is_nested) for t in (tensor, other))


def _library(namespace: str) -> torch.library.Library:
    if namespace not in _libraries:
        _libraries[namespace] = torch_private.lasting_library(namespace, "IMPL")
    return _libraries[namespace]


def _register(name: str, kernel: Callable[..., Any], *keys: str) -> None:
    """Registers with torch, unless pyboost already serves this op: the first kernel stays."""
    namespace, _, overload = name.partition("::")
    torch_private.hide_from_dynamo(kernel)
    for key in keys:
        if (name, key) not in _registered:
            _registered.add((name, key))
            _library(namespace).impl(overload, kernel, key, allow_override=True)
