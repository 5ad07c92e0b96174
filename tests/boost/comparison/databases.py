"""Cases from torch's own databases of ops, modules and optimisers. Importing them changes torch's flags."""

import copy
import functools
import itertools
import random

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.testing._internal.common_optimizers import _get_optim_inputs_including_global_cliquey_kwargs, optim_db
from torch.utils._pytree import tree_map

from .records import Case, seed_of, tensors_in, text_of
from .tensors import Layout, dense_strides, extent, is_plain, name_of, over

OTHER_DTYPES = [torch.float64, torch.int64, torch.bool, torch.bfloat16, torch.complex64]
RARE_DTYPES = [torch.float16, torch.int32, torch.uint8]
BACKWARDS = ["backward", "backward", "sum", "accumulate", "allow_unused", "second order"]
MODES = [None] * 6 + ["no_grad", "inference_mode"]

# These differ between two plain processes too, so all is compared but their bits. OpInfo itself marks `empty`'s kin.
UNSTEADY = {
    "linalg.lstsq": "LAPACK's gelsy reads pivots that torch leaves uninitialised",
}
# This kernel trusts its caller to give it a dense last axis, and otherwise leaves some of its result unwritten.
ONLY_DENSE = {"torch.ops.aten._scaled_dot_product_flash_attention_for_cpu"}


def wanted(key, only):
    """Whether a case, or a group of them, lies on the path `only`."""
    return not only or all(a == b for a, b in zip(key.split("/"), only.split("/"), strict=False))


def generated(generate, key, seed, run=0):
    """Samples take their shapes from Python's and NumPy's generators, and only their values change with the run."""
    random.seed(seed_of(key, seed))
    np.random.seed(seed_of(key, seed))
    torch.default_generator.manual_seed(seed_of(key, seed, run))
    torch._C._set_deterministic_algorithms(True, warn_only=True)  # Many samples are `empty`, which this fills.
    try:
        return list(generate())
    finally:
        torch._C._set_deterministic_algorithms(False, warn_only=False)


def in_two_runs(generate, key, seed):
    """Each sample twice, with different values."""
    return list(enumerate(zip(generated(generate, key, seed, 0), generated(generate, key, seed, 1), strict=False)))


def some(draw, samples, count):
    return sorted(draw.sample(samples, min(count, len(samples))), key=lambda sample: sample[0])


def spread(tensor):
    """The same values with gaps between them, or channels-last where there are channels."""
    shape, rank = tuple(tensor.shape), tensor.dim()
    if rank in (4, 5):
        strides = dense_strides(shape, [0, *range(2, rank), 1])
    elif rank == 2:
        strides = dense_strides(shape, [1, 0])
    else:
        strides = tuple(2 * stride for stride in dense_strides(shape))
    storage = torch.UntypedStorage(extent(shape, strides) * tensor.element_size()).fill_(0)
    return over(storage, tensor.dtype, 0, shape, strides).copy_(tensor.detach())


def fresh(tree, strided=False):
    """Copies whole storages, so that a sample keeps its layout and sharing, and outlives a write."""
    storages = {}

    def one(value):
        if not isinstance(value, torch.Tensor):
            return value
        if not is_plain(value) or value.is_conj() or value.is_neg():
            made = value.detach().clone()
        elif strided:
            made = spread(value)
        else:
            storage = value.untyped_storage()
            if storage not in storages:
                storages[storage] = storage.clone()
            made = over(storages[storage], value.dtype, value.storage_offset(), value.shape, value.stride())
        return made.requires_grad_(value.requires_grad)

    return tree_map(one, tree, is_leaf=lambda value: isinstance(value, torch.Size))


def named(tree):
    return {f"a{number}": tensor for number, tensor in enumerate(tensors_in(tree))}


def spelled(args, kwargs):
    numbers = itertools.count()
    args, kwargs = tree_map(lambda leaf: f"a{next(numbers)}" if torch.is_tensor(leaf) else leaf, (args, kwargs))
    return f"{text_of(', '.join([*map(str, args), *(f'{key}={value}' for key, value in kwargs.items())])):.300}"


def arguments(sample):
    return (sample.input, *sample.args), sample.kwargs


def prepare_op(function, pair, writes, strided, run):
    args, kwargs = fresh(arguments(pair[run % 2]), strided)

    def call():
        first = args[0]
        if writes and torch.is_tensor(first) and first.requires_grad:
            first = first.clone()  # A leaf would refuse to be written.
        return function(first, *args[1:], **kwargs)

    return named((args, kwargs)), call


def op_case(info, key, variant, function, pair, strided=False, **options):
    return Case(
        key,
        f"{info.full_name}({spelled(*arguments(pair[0]))}) as {variant}",
        functools.partial(prepare_op, function, pair, variant.startswith("inplace"), strided),
        bits=not info.has_nondeterministic_output and info.name not in UNSTEADY,
        **options,
    )


def op_samples(info, dtype, seed, count):
    group = f"{info.full_name}/{name_of(dtype)}"
    draw = random.Random(f"{group} {seed}")
    tracked = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    tracked = tracked and (dtype.is_floating_point or dtype.is_complex)
    # `info.sample_inputs` would search the stack for a test, which takes longer than all the rest.
    generate = functools.partial(info.sample_inputs_func, info, "cpu", dtype, tracked)
    variants = {"method": info.method_variant, "inplace": info.inplace_variant, "operator": info.operator_variant}
    variants["inplace operator"] = info.inplace_operator_variant
    others = [(name, function) for name, function in variants.items() if function]
    for place, (number, pair) in enumerate(some(draw, in_two_runs(generate, group, seed), count)):
        # Every sample goes through the function as it is, and takes its turn among the other spellings and layouts.
        ways = [("function", info.op, False)]
        if others:
            ways.append((*others[place % len(others)], draw.random() < 0.5))
        if place % 2 == 0:
            ways.append(("function", info.op, True))
        for variant, function, strided in ways:
            if strided and info.name in ONLY_DENSE:
                continue
            key = f"{group}/{number}/{variant.replace(' ', '-')}{'-strided' * strided}"
            backward = draw.choice(BACKWARDS) if tracked else None
            yield op_case(info, key, variant, function, pair, strided, backward=backward, mode=draw.choice(MODES))


def ops(seed, count, only=None):
    """`count` samples of each op in float32, and an eighth as many in each of several other dtypes."""
    for info in op_db:
        supported = info.supported_dtypes("cpu")
        rare = random.Random(f"{info.full_name} {seed}").choice(RARE_DTYPES)
        for dtype in [torch.float32, *OTHER_DTYPES, rare]:
            if dtype in supported and wanted(f"{info.full_name}/{name_of(dtype)}", only):
                yield from op_samples(info, dtype, seed, count if dtype == torch.float32 else max(count // 8, 1))
        if supported and info.error_inputs_func and wanted(group := f"{info.full_name}/errors", only):
            generate = functools.partial(info.error_inputs_func, info, "cpu")
            for number, error in enumerate(generated(generate, group, seed)):
                yield op_case(info, f"{group}/{number}", "function", info.op, [error.sample_input] * 2)


def prepare_module(info, sample, dtype, training, strided, run):
    made, called = sample[run % 2].constructor_input, sample[run % 2].forward_input
    module = info.module_cls(*copy.deepcopy(made.args), **copy.deepcopy(made.kwargs)).to(dtype).train(training)
    args, kwargs = fresh((called.args, called.kwargs), strided)

    def call():
        return module(*args, **kwargs), dict(module.named_buffers())

    # A lazy module has no parameters to look at until it is called.
    state = {name: value for name, value in module.named_parameters() if not torch.nn.parameter.is_lazy(value)}
    return named((args, kwargs)) | state, call


def prepare_module_error(info, sample, run):
    def call():
        module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
        return module(*sample.forward_input.args, **sample.forward_input.kwargs)

    return {}, call


def modules(seed, count, only=None):
    """`count` samples of each module in float32, and a quarter as many in two other dtypes."""
    for info in module_db:
        dtypes = torch.float32, torch.float64, torch.bfloat16
        for dtype, training in itertools.product(dtypes, [True, False][: 1 + info.train_and_eval_differ]):
            if not wanted(group := f"{info.name}/{name_of(dtype)}/{'train' if training else 'eval'}", only):
                continue
            draw = random.Random(f"{group} {seed}")
            options = {"device": "cpu", "dtype": dtype, "requires_grad": True, "training": training}
            samples = in_two_runs(functools.partial(info.module_inputs_func, info, **options), group, seed)
            samples = [sample for sample in samples if sample[1][0].forward_input]
            for number, pair in some(draw, samples, count if dtype == torch.float32 else max(count // 4, 1)):
                made, called = pair[0].constructor_input, pair[0].forward_input
                for strided in False, True:
                    yield Case(
                        f"{group}/{number}/{'strided' if strided else 'dense'}",
                        f"{info.name}({spelled(made.args, made.kwargs)})({spelled(called.args, called.kwargs)})",
                        functools.partial(prepare_module, info, pair, dtype, training, strided),
                        backward=draw.choice(BACKWARDS),
                        mode=draw.choice(MODES),
                    )
        if info.module_error_inputs_func and wanted(group := f"{info.name}/errors", only):
            options = {"device": "cpu", "dtype": torch.float32, "requires_grad": False, "training": True}
            generate = functools.partial(info.module_error_inputs_func, info, **options)
            for number, error in enumerate(generated(generate, group, seed)):
                prepare = functools.partial(prepare_module_error, info, error.module_error_input)
                yield Case(f"{group}/{number}", f"{info.name}, misused", prepare)


def prepare_optimizer(info, kwargs, dtype, strided, seed, run):
    draw = np.random.default_rng(seed_of(seed, run))
    shapes = [(5, 17), (3, 5)] if info.optim_cls.__name__ == "Muon" else [(5, 17), (5,), (2, 3, 2, 2), ()]
    layouts = [Layout(dtype, shape, dense_strides(shape)) for shape in shapes]
    parameters = [torch.nn.Parameter(fresh(layout.make(draw), strided)) for layout in layouts]
    targets = [layout.make(draw) for layout in layouts]

    def call():
        optimizer = info.optim_cls(parameters, **copy.deepcopy(kwargs))

        def closure():
            optimizer.zero_grad(set_to_none=run == 0)
            loss = sum((each - target).abs().pow(2).mean() for each, target in zip(parameters, targets, strict=True))
            loss.backward()
            for each in parameters if info.only_supports_sparse_grads else ():
                each.grad = each.grad.to_sparse()
            return loss.detach()

        # RAdam, for one, changes its formula in the sixth step.
        losses = [optimizer.step(closure) for _ in range(2 if info.step_requires_closure else 7)]
        return losses, optimizer.state_dict(), [each.grad for each in parameters]

    return named(parameters), call


def prepare_optimizer_error(info, sample, run):
    return {}, lambda: info.optim_cls(sample.params, **sample.kwargs).step()


def optimizers(seed, count, only=None):
    """`count` settings of each optimiser in float32, and a quarter as many in three other dtypes."""
    for info in optim_db:
        for dtype in torch.float32, torch.float64, torch.bfloat16, torch.complex64:
            if not wanted(group := f"{info.name}/{name_of(dtype)}", only):
                continue
            draw = random.Random(f"{group} {seed}")
            samples = list(enumerate(_get_optim_inputs_including_global_cliquey_kwargs("cpu", dtype, info)))
            for number, sample in some(draw, samples, count if dtype == torch.float32 else max(count // 4, 1)):
                prepare = functools.partial(prepare_optimizer, info, sample.kwargs, dtype, draw.random() < 0.4, seed)
                # This kernel leaves some of the momentum unwritten.
                unsteady = info.name == "SGD" and dtype == torch.bfloat16 and sample.kwargs.get("fused")
                yield Case(f"{group}/{number}", f"{info.name}({sample.kwargs})", prepare, bits=not unsteady)
        if info.optim_error_inputs_func and wanted(group := f"{info.name}/errors", only):
            generate = functools.partial(info.optim_error_inputs_func, device="cpu", dtype=torch.float32)
            for number, error in enumerate(generated(generate, group, seed)):
                prepare = functools.partial(prepare_optimizer_error, info, error.optimizer_error_input)
                yield Case(f"{group}/{number}", f"{info.name}, misused", prepare)
