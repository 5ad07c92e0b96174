"""Follows each DistributedDataParallel, to name the collectives that it issues, and to hand its replica to `drift`."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ....dispatcher.signals import suppress
from .. import c10d_private
from ..checks.signature import Signature
from . import drift


class _Bucket(NamedTuple):
    elements: int
    purpose: str


class _Model:
    def __init__(self, group: str) -> None:
        self.group = group
        self.steps = 0
        self.buckets: list[_Bucket] = []
        self.were_rebuilt: bool | None = None  # DDP arranges its buckets anew after the first step.
        self.due: list[_Bucket] = []  # Those that the coming backward pass has yet to reduce. DDP keeps their order.


class _Thread(threading.local):
    purpose = ""


_models: weakref.WeakKeyDictionary[Any, _Model] = weakref.WeakKeyDictionary()
_training: list[_Model] = []  # Those with buckets due.
_thread = _Thread()
on_model: Callable[[Any], object] | None = None  # Hears of each new model's group, which may have had no call yet.
step = 0  # Of the model that began one last.


@functools.cache
def follow() -> None:
    c10d_private.surround_ddp(_building, _starting_forward, _broadcasting_buffers)


def forget() -> None:
    global step
    step = 0
    _training.clear()


def purpose(signature: Signature, group: str) -> str:
    """What DDP wants with the collective that this thread is issuing, if it is DDP's."""
    if _training and signature.verb == "all_reduce" and c10d_private.in_backward():
        elements = math.prod(signature.tensors[0].shape or ()) if signature.tensors else 0
        for model in _training.copy():
            if model.group == group and model.due and model.due[0].elements == elements:
                return model.due.pop(0).purpose
    return _thread.purpose


@contextlib.contextmanager
def _serving(purpose: str) -> Iterator[None]:
    outer, _thread.purpose = _thread.purpose, purpose
    try:
        yield
    finally:
        _thread.purpose = outer


@contextlib.contextmanager
def _building(model: Any) -> Iterator[None]:
    yield
    if on_model is not None:
        on_model(model.process_group)
    if (group := model.process_group.group_name) in drift.listeners:
        _models[model] = _Model(group)
        drift.follow(model, group)


@contextlib.contextmanager
def _starting_forward(model: Any) -> Iterator[None]:
    global step
    state = _models.get(model)
    if state is None or not (torch.is_grad_enabled() and model.require_backward_grad_sync):
        yield
        return
    step = state.steps = state.steps + 1
    with _serving("DDP's start of a step"):
        yield
    if state.were_rebuilt != (rebuilt := c10d_private.has_rebuilt_buckets(model)):
        state.buckets, state.were_rebuilt = _buckets_of(model), rebuilt
    state.due = state.buckets.copy()
    _training[:] = [state, *[other for other in _training[:8] if other.due and other is not state]]


def _buckets_of(model: Any) -> list[_Bucket]:
    names, buckets = {id(parameter): name for name, parameter in model.module.named_parameters()}, []
    with suppress(RuntimeError):  # A sparse gradient has no bucket to show.
        for index, parameters in enumerate(c10d_private.bucket_parameters(model)):
            listed = _some([names.get(id(parameter), "?") for parameter in parameters])
            elements = sum(parameter.numel() for parameter in parameters)
            buckets.append(_Bucket(elements, f"DDP's gradient bucket {index} ({listed})"))
    return buckets


def _broadcasting_buffers(model: Any) -> contextlib.AbstractContextManager[None]:
    return _serving(f"DDP's broadcast of buffers ({_some(list(model.named_module_buffers))})")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
