"""Makes a Device torch's PrivateUse1 device. This changes the whole process, and cannot be undone."""

import types
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...dispatcher import Device, torch_private
from ...dispatcher.call import registry, twins
from ...dispatcher.call.op import Operator
from ...dispatcher.tensors import is_bare, needs_grad, tensors_in
from . import aten_op, autocast, collectives, device_module, interrupts, plumbing, rnn_cells, shortcut, storages
from .aten_op import AtenOp
from .memory import Memory
from .serving import serve

_KEY, _AUTOGRAD_KEY = "PrivateUse1", "AutogradPrivateUse1"
_COMPOSITE_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")
# Their composite kernels would look for a backend's own kernel, or refuse the device.
_NOT_PORTABLE = ("aten::convolution", "aten::_convolution", "aten::convolution_backward", "aten::mode.values")

_libraries: dict[str, torch.library.Library] = {}  # A library's kernels last only as long as it does.
_registered: set[tuple[str, str]] = set()


def install(device: Device) -> None:
    module = types.ModuleType(f"torch.{device.name}")
    torch_private.take_slot(device.name, module)
    memory = device._memory = Memory(device)
    device_module.fill(module, memory)
    storages.patch(memory)
    interrupts.install()

    _install_plumbing(memory)
    _install_routes(memory)
    _library("_").fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name, kernel in autocast.kernels(device.name).items():
        _register(name, kernel, "AutocastPrivateUse1")
    if torch.distributed.is_available():
        torch_private.default_to_gloo()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns that its kernels, which refuse the device, are replaced.
            for name, kernel in collectives.kernels(memory).items():
                _register(name, kernel, _KEY)


def _install_plumbing(memory: Memory) -> None:
    for name, kernel in plumbing.kernels(memory).items():
        _register(f"aten::{name}", kernel, _KEY)
    # These keys would resolve a lazy view by copying it, which would come back here without end.
    _register("aten::_copy_from", torch.library.fallthrough_kernel, "Conjugate", "Negative")
    # Without this, Module.to replaces each Parameter, and so unties tied weights.
    _register("aten::_has_compatible_shallow_copy_type", _can_swap_data, _KEY, _AUTOGRAD_KEY)
    # DataLoader pins for the current accelerator, and ours has no use for it.
    _register("aten::_pin_memory", lambda tensor, device=None: tensor.clone(), "CPU")
    # This answer keeps nn.TransformerEncoder from packing its input into a nested tensor.
    _register("aten::_nested_tensor_from_mask_left_aligned", lambda tensor, mask: False, _KEY)
    _register("aten::_thnn_fused_lstm_cell", rnn_cells.lstm_cell, _KEY, _AUTOGRAD_KEY)
    _register("aten::_thnn_fused_gru_cell", rnn_cells.gru_cell, _KEY, _AUTOGRAD_KEY)


def _install_routes(memory: Memory) -> None:
    servers: dict[int, Callable[..., Any]] = {}  # by id, since an overload's hash and name are slow

    def by_overload(overload: torch_private.Overload, /, *args: Any, **kwargs: Any) -> Any:
        if (server := servers.get(id(overload))) is None:
            op = aten_op.of(overload)
            server = shortcut.build(memory, op) if shortcut.applies(memory, op) else partial(serve, memory, op)
            servers[id(op.overload)] = server
        return server(*args, **kwargs)

    _library("_").fallback(by_overload, _KEY)

    # A composite kernel beats a fallback, and would turn one `add` into an `empty` and an `add.out`.
    composite = set().union(*map(torch_private.ops_with_kernel, _COMPOSITE_KEYS))
    for name in {*(composite & torch_private.ops_with_kernel("CPU")), *_NOT_PORTABLE, *twins.BY_ATEN_NAME}:
        if name.startswith("aten::") and name != "aten::_pin_memory":
            overload = aten_op.overload_named(name)
            if not overload.is_view:
                _register(name, partial(by_overload, overload), _KEY)

    def route_to_kernel(op: Operator) -> None:
        if not isinstance(op, AtenOp) or memory.device.name not in op.kernels:
            return
        if op.name == "aten::copy_":
            _register(op.name, partial(_copy, memory, op), _KEY)
        elif torch_private.has_kernel(op.name, "CompositeImplicitAutograd") and not torch_private.has_kernel(
            op.name, "CPU"
        ):
            _register(op.name, partial(_decompose_for_autograd, memory, op), _KEY, _AUTOGRAD_KEY)
        else:
            _register(op.name, partial(serve, memory, op), _KEY)

    registry.on_register.append(route_to_kernel)
    for op in list(aten_op.known.values()):
        route_to_kernel(op)


def _decompose_for_autograd(memory: Memory, op: AtenOp, /, *args: Any, **kwargs: Any) -> Any:
    """An op such as `linear` has no gradient but that of the ops it is made of."""
    tensors = tensors_in([*args, *kwargs.values()])
    if needs_grad(tensors) or not all(map(is_bare, tensors)):
        return op.overload.decompose(*args, **kwargs)
    return serve(memory, op, *args, **kwargs)


def _copy(memory: Memory, op: AtenOp, target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    """A kernel for `copy_` serves copies within the device. Transfers stay with `read` and `write`."""
    if target.device == source.device and not (source.is_conj() or source.is_neg()):
        serve(memory, op, target, source, non_blocking)
    elif not target.is_meta:
        plumbing.copy_from(memory, source, target)
    return target


def _can_swap_data(tensor: Tensor, other: Tensor) -> bool:
    return all(t.layout == torch.strided and not (t.is_meta or t.is_quantized or t.is_nested) for t in (tensor, other))


def _library(namespace: str) -> torch.library.Library:
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "IMPL")
    return _libraries[namespace]


def _register(name: str, kernel: Callable[..., Any], *keys: str) -> None:
    """Registers with torch, unless pyboost already serves this op: the first kernel stays."""
    namespace, _, overload = name.partition("::")
    for key in keys:
        if (name, key) not in _registered:
            _registered.add((name, key))
            _library(namespace).impl(overload, kernel, key, allow_override=True)
