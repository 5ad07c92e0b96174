"""Runs a case, and writes down all that a program could see of it."""

import contextlib
import functools
import random
import re
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from .tensors import Layout, dense_strides, digest, element_bytes, is_plain, name_of, storage_bytes

MOST_NODES = 40
# Workspaces that their kernels fill only in part, or only in training.
SCRATCH = {("CtcLossBackward0", "_saved_result1"), ("CtcLossBackward1", "_saved_result1")}
SCRATCH |= {("MkldnnRnnLayerBackward0", "_saved_result3")}
SCRATCH |= {("RreluWithNoiseBackward0", "_saved_noise"), ("RreluWithNoiseBackward1", "_saved_noise")}


@dataclass
class Case:
    key: str
    title: str
    # Takes the number of the run, and gives the named inputs and a function that calls the op on them.
    prepare: Callable
    backward: str | None = None
    mode: str | None = None
    bits: bool = True  # False where the results are uninitialised.


def seed_of(*parts):
    return zlib.crc32(repr(parts).encode())


def text_of(value):
    return re.sub(r"0x[0-9a-f]{6,}", "0x...", str(value))


def error_of(error):
    return f"{type(error).__name__}: {text_of(error)}"


def attempt(function, *args):
    """Even reading `grad_fn` or a saved tensor can raise, and then it must raise alike."""
    try:
        return function(*args)
    except Exception as error:
        return error_of(error)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@functools.cache
def saved_names(node_type):
    return [name for name in dir(node_type) if name.startswith("_saved_")]


class Observer:
    """Describes values. Tensors and storages are named where they first appear, so that sharing shows."""

    def __init__(self, case, limit):
        self.case, self.limit = case, limit
        self.names, self.alive = {}, []

    def first_name(self, value, name):
        self.alive.append(value)  # Or another could take its id.
        return self.names.setdefault(id(value), name)

    def describe(self, value, name, bits=True):
        if isinstance(value, torch.Tensor):
            return self.tensor(value, name, bits)
        if isinstance(value, dict):
            return {str(key): self.describe(item, f"{name}.{key}", bits) for key, item in value.items()}
        if isinstance(value, (tuple, list)):
            return {"type": type(value).__name__} | self.describe(dict(enumerate(value)), name, bits)
        if isinstance(value, (float, complex, np.ndarray)):
            data = digest(np.asarray(value).tobytes(), 8, self.limit)
            return f"{type(value).__name__} {value if np.isscalar(value) else value.shape} {data}"
        return f"{type(value).__name__} {text_of(value)}"

    def tensor(self, tensor, name, bits):
        seen = {
            "type": type(tensor).__name__,
            "dtype": name_of(tensor.dtype),
            "is": self.first_name(tensor, name),
            "version": "inference" if tensor.is_inference() else tensor._version,
            "requires_grad": tensor.requires_grad,
            "grad_fn": attempt(lambda: tensor.grad_fn and f"{tensor.grad_fn.name()} #{tensor.output_nr}"),
        }
        if not is_plain(tensor):
            dense = attempt(lambda: element_bytes(tensor.detach().to_dense())) if bits and tensor.is_cpu else b""
            seen["bits"] = dense if isinstance(dense, str) else digest(dense, tensor.element_size(), self.limit)
            return seen | {"layout": f"{tensor.layout} {tensor.device}", "shape": attempt(lambda: [*tensor.shape])}
        storage = tensor.untyped_storage()
        seen |= {"shape": [*tensor.shape], "strides": tensor.stride(), "offset": tensor.storage_offset()}
        seen["storage"] = f"{storage.nbytes()} bytes of {self.first_name(storage, name)}"
        if tensor._is_view():
            seen["base"] = self.first_name(tensor._base, f"{name}._base")
            seen["view"] = str(torch._C._autograd._get_creation_meta(tensor))
        if tensor.is_conj() or tensor.is_neg():
            seen["conj, neg"] = tensor.is_conj(), tensor.is_neg()
        if bits:
            seen["bits"] = attempt(lambda: digest(element_bytes(tensor), tensor.element_size(), self.limit))
        return seen

    def input(self, tensor, name, size):
        """With its whole storage, to show a write beside it, but not what `out=` has added, which may be unwritten."""
        seen = self.tensor(tensor, name, bits=not is_plain(tensor))
        if is_plain(tensor) and self.case.bits:
            seen["stored bits"] = digest(storage_bytes(tensor)[:size], tensor.element_size(), self.limit)
        return seen

    def graph(self, outputs):
        """The nodes, in the order in which the engine would prefer them."""
        roots = [attempt(getattr, output, "grad_fn") for output in outputs]
        nodes = list(dict.fromkeys(root for root in roots if root and not isinstance(root, str)))
        for node in nodes:
            for following, _ in node.next_functions:
                if following and following not in nodes and len(nodes) < MOST_NODES:
                    nodes.append(following)
        nodes.sort(key=lambda node: -node._sequence_nr())
        labels = {node: f"{place} {node.name()}" for place, node in enumerate(nodes)}
        return {label: self.node(node, labels) for node, label in labels.items()}

    def node(self, node, labels):
        seen = {
            "type": type(node).__name__,
            "next": [edge and f"{labels.get(edge) or edge.name()} #{number}" for edge, number in node.next_functions],
            "takes": attempt(lambda: [f"{taken.dtype} {taken.shape}" for taken in node._input_metadata]),
        }
        if hasattr(node, "variable"):
            seen["variable"] = self.first_name(node.variable, labels[node])
        for name in saved_names(type(node)):
            bits = self.case.bits and (node.name(), name) not in SCRATCH
            seen[name] = self.describe(attempt(getattr, node, name), f"{labels[node]}.{name}", bits)
        return seen


@contextlib.contextmanager
def default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


MODES = {
    None: contextlib.nullcontext,
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "default float64": functools.partial(default_dtype, torch.float64),
    "default bfloat16": functools.partial(default_dtype, torch.bfloat16),
    "autocast": functools.partial(torch.autocast, "cpu"),
}


def cotangent(output, layouts, draw):
    shape = tuple(output.shape)
    reverse = dense_strides(shape, range(len(shape))[::-1])
    strides = layouts.choice([dense_strides(shape), dense_strides(shape), reverse, (0,) * len(shape)])
    return Layout(output.dtype, shape, strides).make(draw)


def differentiate(how, outputs, leaves, cotangents):
    """Returns the gradients that do not go to `.grad`."""
    backward, grad = torch.autograd.backward, torch.autograd.grad
    match how:
        case "backward":
            backward(outputs, cotangents)
        case "sum":
            sum(output.sum() for output in outputs).backward()
        case "implicit":  # A longer vector must be refused.
            (outputs[-1].mean() if outputs[-1].dim() > 1 else outputs[-1]).backward()
        case "accumulate" | "freed":
            outputs[-1].backward(cotangents[-1], retain_graph=how == "accumulate")
            backward(outputs, cotangents)
        case "inputs":
            backward(outputs, cotangents, inputs=leaves[-1:])
        case "retain_grad":
            for output in outputs:
                output.retain_grad()
            outputs[-1].backward(cotangents[-1])
            return [output.grad for output in outputs]
        case "create_graph":
            backward(outputs, cotangents, create_graph=True)
        case "grad" | "allow_unused":
            return grad(outputs, leaves, cotangents, allow_unused=how == "allow_unused")
        case "grad of one":
            some = grad(outputs[-1], [leaves[0], outputs[0]], cotangents[-1], retain_graph=True, allow_unused=True)
            backward(outputs, cotangents)
            return some
        case "second order":
            first = grad(outputs, leaves, cotangents, create_graph=True, allow_unused=True)
            again = [(each * each).sum().abs() for each in first if each is not None and each.requires_grad]
            return first, again and grad(again, leaves, allow_unused=True)
    return None


BACKWARDS = ["backward", "sum", "implicit", "accumulate", "freed", "inputs", "retain_grad", "create_graph"]
BACKWARDS += ["grad", "allow_unused", "grad of one", "second order"]


def gradients(case, run, outputs, leaves, observer):
    layouts, draw = random.Random(case.key), np.random.default_rng(seed_of(case.key, run))
    seen = {}
    try:
        cotangents = [cotangent(output, layouts, draw) for output in outputs]
        returned = differentiate(case.backward, outputs, list(leaves.values()), cotangents)
        seen["returned"] = observer.describe(returned, "returned", case.bits)
        seen["cotangents"] = observer.describe(cotangents, "cotangents")
        seen["graph"] = observer.graph(tensors_in(returned))
    except Exception as error:
        seen["error"] = error_of(error)
    for name, leaf in leaves.items():
        seen[f"{name}.grad"] = observer.describe(leaf.grad, f"{name}.grad", case.bits)
        leaf.grad = None  # It may hold a graph that holds the leaf.
    return seen


def run_once(case, run, limit, look_first):
    torch.default_generator.manual_seed(seed_of(case.key, run))
    inputs, call = case.prepare(run)
    tensors = {name: value for name, value in inputs.items() if isinstance(value, torch.Tensor)}
    sizes = {name: is_plain(tensor) and tensor.untyped_storage().nbytes() for name, tensor in tensors.items()}
    leaves = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad and tensor.is_leaf}
    observer = Observer(case, limit)
    seen = {"given": {name: summary(value, limit) for name, value in inputs.items()}}
    result = None

    def look():
        seen["inputs"] = {name: observer.input(tensor, name, sizes[name]) for name, tensor in tensors.items()}
        seen["result"] = observer.describe(result, "result", case.bits)
        seen["graph"] = observer.graph([*tensors_in(result), *tensors.values()])

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with MODES[case.mode]():
                result = call()
        except Exception as error:
            seen["error"] = error_of(error)
        if look_first:
            look()
        outputs = [output for output in tensors_in(result) if output.requires_grad and not output.is_nested]
        if case.backward and outputs and leaves:
            seen["gradients"] = gradients(case, run, outputs, leaves, observer)
        if not look_first:
            look()
    seen["warnings"] = [f"{warning.category.__name__}: {text_of(warning.message)}" for warning in caught]
    seen["generator"] = zlib.crc32(storage_bytes(torch.get_rng_state()))
    return seen


def summary(value, limit):
    if not isinstance(value, torch.Tensor):
        return text_of(repr(value))
    text = f"{type(value).__name__} {name_of(value.dtype)}"
    if is_plain(value):
        text += f" {[*value.shape]} strides {value.stride()} offset {value.storage_offset()}"
        text += f" bits {digest(element_bytes(value), value.element_size(), limit)}"
    return text + " requires_grad" * value.requires_grad + " inference" * value.is_inference()


def record(case, limit=32):
    """Runs a case with new values in the same layouts, since the first run makes the plans and later ones use them."""
    title = case.title + f"  [{case.mode}]" * bool(case.mode) + f"  [backward: {case.backward}]" * bool(case.backward)
    runs = [run_once(case, run, limit, look_first=True) for run in (0, 1)]
    if "gradients" in runs[0]:
        # Looking at a graph gives its nodes Python objects and refreshes its views, which a program seldom does.
        runs.append(run_once(case, 2, limit, look_first=False))
    return {"key": case.key, "title": title, "runs": runs}
