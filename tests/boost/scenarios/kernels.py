"""Users' kernels. Each row has an op, a key, and calls that reach it, most of them through another op."""

import os
import tempfile
import warnings

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .common import fresh, performed, prefixed, prepared, scenario, slow_scenario, warm_up

KERNELS = [
    *(
        ("mul.Tensor", key, ["x * y", "x * 2.5", "aten.mul", "exp"])
        for key in ("CPU", "AutogradCPU", "ADInplaceOrView")
    ),
    *(("add.Tensor", key, ["x + row", "torch.add"]) for key in ("CPU", "AutogradCPU", "ADInplaceOrView")),
    *(("view", key, ["view", "reshape"]) for key in ("CPU", "AutogradCPU", "ADInplaceOrView")),
    *(("add_.Tensor", key, ["+="]) for key in ("CPU", "AutogradCPU", "ADInplaceOrView")),
    *(("addmm", key, ["linear"]) for key in ("CPU", "AutogradCPU")),
    *(("mm", key, ["x @ y", "linear"]) for key in ("CPU", "AutogradCPU")),
    *(("linear", key, ["linear"]) for key in ("CPU", "AutogradCPU")),
    *(("select.int", key, ["x[1]", "setitem", "item"]) for key in ("CPU", "AutogradCPU")),
    ("as_strided", "CPU", ["t", "x[1]", "x[1:, None]"]),
    ("sum.IntList_out", "CPU", ["mean"]),
    ("div_.Tensor", "CPU", ["mean"]),
    ("empty.memory_format", "CPU", ["zeros", "ones", "full", "empty", "tensor"]),
    ("zero_", "CPU", ["zeros", "zeros_like"]),
    ("fill_.Scalar", "CPU", ["ones", "full", "sum"]),
    ("copy_", "CPU", ["clone", "to", "copy_", "setitem"]),
    ("clamp_min", "CPU", ["relu"]),
    ("_local_scalar_dense", "CPU", ["item"]),
]


def with_users_kernels(kernels, register_then):
    """Each kernel notes its name, and does what was done before. `register_then` runs once they are in place."""

    def register(op, key):
        def kernel(keys, *args, **kwargs):
            log.append(f"{op} on {key}")
            # A number that torch had wrapped comes unwrapped.
            wrap = [isinstance(arg.type, torch.TensorType) for arg in overload._schema.arguments]
            args = [torch.as_tensor(arg) if tensor else arg for arg, tensor in zip(args, wrap, strict=False)]
            if earlier is None:
                return overload.redispatch(keys & torch._C._after_ADInplaceOrView_keyset, *args, **kwargs)
            return earlier.call_boxed(keys, *args, **kwargs)

        name, _, suffix = op.partition(".")
        overload = getattr(getattr(torch.ops.aten, name), suffix or "default")
        falls_through = key == "ADInplaceOrView" and op in ("mul.Tensor", "add.Tensor")
        earlier = None if falls_through else torch.library.get_kernel(overload, key)
        library.impl(op, kernel, key, with_keyset=True)

    library, log = torch.library.Library("aten", "IMPL"), []
    only = dict.fromkeys(name for *_, names in kernels for name in names)
    warm_up(only)
    jobs = [prepared(only=only) for _ in range(2)]
    for op, key, _ in kernels:
        register(op, key)
    register_then()
    first, second = (performed(each, log) for each in jobs)
    assert any(seen[0] for seen in second.values()), "no call reached the kernel"
    library._destroy()
    return prefixed(first=first, second=second, removed=performed(prepared(only=only), log))


def add_kernel_scenarios():
    def add(name, kernels, before, slow=False):
        if before:
            scenario(lambda boost: with_users_kernels(kernels, boost), f"kernel_before_the_boost-{name}", slow)
        else:
            scenario(lambda: with_users_kernels(kernels, lambda: None), f"kernel_after_the_boost-{name}")

    for kernel in KERNELS:
        add("-".join(kernel[:2]), [kernel], before=False)
        add("-".join(kernel[:2]), [kernel], before=True, slow=True)  # Each needs a boost of its own.
    for key in ("CPU", "AutogradCPU", "ADInplaceOrView"):
        add(f"all-{key}", [kernel for kernel in KERNELS if kernel[1] == key and kernel[0] != "linear"], before=True)


add_kernel_scenarios()


@scenario
def kernels_outlive_the_boost(boost):
    x, library = fresh(), torch.library.Library("aten", "IMPL")
    usual = x * x
    boost()
    warm_up()
    library.impl("mul.Tensor", lambda a, b: torch.full_like(a, 7), "CPU")
    for switch in (True, False, True):
        boost(switch)
        assert (x * x).eq(7).all()
    library._destroy()
    for switch in (True, False):
        boost(switch)
        assert torch.equal(x * x, usual)


@scenario
def the_warning_about_overriding_is_left_for_the_user(boost):
    """torch gives it once in a process."""

    def noise(function):
        with tempfile.TemporaryFile("w+") as errors, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            os.dup2(errors.fileno(), 2)
            function()
            errors.seek(0)
            return errors.read() + "".join(str(each.message) for each in caught)

    assert "Overriding" not in noise(boost)
    library = torch.library.Library("aten", "IMPL")
    return {"warned": "Overriding" in noise(lambda: library.impl("erfinv", lambda x: x, "CPU"))}


@slow_scenario
def a_device_that_is_enabled_later():
    import pyboost as pb

    warm_up()
    npu = pb.enable_device("npusim")
    there = performed(prepared(lambda name, grad: fresh(name).to(npu).requires_grad_(grad and name != "out")))
    return prefixed(there=tree_map_only(Tensor, Tensor.cpu, there), here=performed(prepared()))
