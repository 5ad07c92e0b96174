"""Lets torch.func and forward-mode autograd through an op that they cannot follow."""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import torch_private
from ..call import outputs
from ..call.op import Args, Op
from ..draws import drawing_from
from ..errors import Unsupported, named
from ..tensors import is_bare, is_inexact, map_tensors, tensors_in
from ..writes import overlap
from . import overrides
from .autograd import Backward, Call, Node, fill


def apply(op: Op, forward: Callable[[Args], Any], backward: Backward, args: Args) -> Any:
    """Calls `forward(args)` below the transforms, each of which unwraps the tensors on the way."""
    if op.written_slots:
        return _apply_in_place(op, forward, backward, args)
    return _apply(op, forward, backward, args)


def _apply(op: Op, forward: Callable[[Args], Any], backward: Backward, args: Args) -> Any:
    if torch_private.transforms()[-1:] == ["Functionalize"]:  # It alone has no rule for an autograd.Function.
        return torch_private.below_functionalize(forward, args)
    call = Call(op, forward, backward, args)
    is_batched = op.schema.view or overrides.has(op, args, "FuncTorchBatched")
    # torch's generated rule cannot run our `jvp`.
    function = _Batched if is_batched and "Jvp" not in torch_private.transforms() else _OneByOne
    found = function.apply(call, *tensors_in(args))  # type: ignore[no-untyped-call]
    return fill(call.result, found)


def _apply_in_place(op: Op, forward: Callable[[Args], Any], backward: Backward, args: Args) -> Any:
    """Runs the op on clones and copies those back, since every transform knows how to follow a `copy_`."""

    written = [torch.func.debug_unwrap(tensor) for tensor in op.written(args)]
    for slot in set(op.tensor_slots) - set(op.written_slots):
        for tensor in map(torch.func.debug_unwrap, tensors_in([args[slot]])):
            if any(is_bare(target) and overlap(target, tensor) in ("same", "partial") for target in written):
                raise Unsupported(f"torch.func would part {op.names[slot]} from the argument that is written; clone it")

    def cloned(args: Args) -> Args:
        return tuple(map_tensors(Tensor.clone, x) if slot in op.written_slots else x for slot, x in enumerate(args))

    def as_written(result: Any, args: Args) -> Args:
        items = result if len(op.schema.returns) > 1 else [result]
        written = {declared.inplace: item for declared, item in zip(op.schema.returns, items, strict=True)}
        return tuple(written.get(name, value) for name, value in zip(op.names, args, strict=True))

    result = _apply(
        op,
        lambda args: forward(cloned(args)),
        lambda grad, result, args: backward(grad, result, as_written(result, args)),
        cloned(args),
    )
    for target, values in zip(tensors_in(args), tensors_in(as_written(result, args)), strict=True):
        if values is not target:
            target.copy_(values)
    return outputs.result_of(op, args, outputs.new_in(op, result))


class _Transformed(Node):
    @staticmethod
    def forward(call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        # torch refuses to save an input that is returned as it is.
        return tuple(y.clone() if any(y is x for x in inputs) else y for y in call.run(inputs))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        call, *tensors = inputs
        call.save(ctx, tensors, output)
        ctx.save_for_forward(*tensors, *output)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        call, saved = ctx.call, ctx.saved_tensors
        # torch turns forward mode off here, but an outer jvp must see this. The tangents of this one stay out.
        with torch_private.forward_mode_on():
            primals = [forward_ad.unpack_dual(tensor).primal for tensor in saved]
            return _tangents_out(call, primals[: len(tangents)], primals[len(tangents) :], tangents)


class _OneByOne(_Transformed):
    @staticmethod
    def vmap(info: Any, in_dims: tuple[int | None, ...], call: Call, *inputs: Tensor) -> Any:
        """Calls the op once for each member of the batch."""
        pairs, results, state = list(zip(inputs, in_dims[1:], strict=True)), [], _random_state()
        run = _drawing_alike(call.run) if info.randomness == "same" else call.run
        for index in range(max(info.batch_size, 1)):
            members = [x if dim is None else _member(x, dim, index) for x, dim in pairs]
            results.append(run(members))
        if not call.op.schema.view and any(_is_view_among(output, members) for output in results[-1]):
            raise named(outputs.undeclared_view(), call.op.name)  # `stack` would give a copy.
        if info.randomness == "error" and _random_state() != state and _draws(call, members):
            raise named(
                Unsupported("it draws random numbers, so vmap needs randomness='same' or 'different'"), call.op.name
            )
        stacked = tuple(torch.stack(parts)[: info.batch_size] for parts in zip(*results, strict=True))
        return stacked, (0,) * len(stacked)


class _Batched(_Transformed):
    """Runs its forward under vmap, where a view stays one, and a call meets the rule that a user registered."""

    generate_vmap_rule = True


def _tangents_out(
    call: Call, inputs: list[Tensor], results: list[Tensor], tangents: tuple[Tensor | None, ...]
) -> tuple[Tensor | None, ...]:
    """The backward is linear in the gradient that it is given, so its own backward is the forward derivative."""
    inexact = [index for index, output in enumerate(results) if is_inexact(output)]

    def along_tangents(*given: Tensor) -> Tensor:
        by_index = dict(zip(inexact, given, strict=True))
        grads = [by_index.get(index, torch.zeros_like(output)) for index, output in enumerate(results)]
        pairs = zip(call.gradients(grads, inputs, results), tangents, strict=True)
        terms = [(grad.conj() * t).real.sum() for grad, t in pairs if grad is not None and t is not None]
        return sum(terms, given[0].real.sum() * 0)

    zeros = [torch.zeros_like(results[index]) for index in inexact]
    found = iter(torch.func.grad(along_tangents, tuple(range(len(zeros))))(*zeros) if zeros else ())
    return tuple(next(found) if index in inexact else None for index in range(len(results)))


def _is_view_among(output: Tensor, inputs: list[Tensor]) -> bool:
    """One that needs a gradient does not count, since torch lets nobody write to it."""
    return not output.requires_grad and all(output is not x for x in inputs) and outputs.shares_memory(output, inputs)


def _member(batch: Tensor, dim: int, index: int) -> Tensor:
    """An empty batch gives a member of zeros, to learn the outputs' shapes from."""
    return batch.select(dim, index) if batch.shape[dim] else batch.sum(dim, dtype=batch.dtype)


def _random_state() -> bytes:
    with torch_private.without_modes(), torch_private.without_transforms():
        return torch.get_rng_state().numpy().tobytes()


def _draws(call: Call, members: list[Tensor]) -> bool:
    """After the default generator has moved: whether that was the op, or another thread."""
    if threading.active_count() == 1:
        return True
    own = torch.Generator()
    before = own.clone_state()
    drawing_from(lambda: own, partial(call.run, [x.clone() for x in members]))
    with torch_private.without_modes(), torch_private.without_transforms():
        return not torch.equal(own.get_state(), before.get_state())


def _drawing_alike(run: Callable[[list[Tensor]], Any]) -> Callable[[list[Tensor]], Any]:
    """Each call that draws gets a new generator with the same seed."""

    @cache
    def seed() -> int:
        with torch_private.without_modes(), torch_private.without_transforms():
            return int(torch.randint(2**63 - 1, (), device="cpu"))

    return lambda members: drawing_from(cache(lambda: torch.Generator().manual_seed(seed())), partial(run, members))
