"""torch's global settings."""

import functools

import torch
import torch.nn.functional as F

from .common import fresh, prefixed, scenario, setting, under


@scenario
def deterministic_mode_fills_empty():
    x = fresh()
    calls = [lambda: torch.empty(4, 4), lambda: torch.empty_like(x), lambda: x.new_empty(4, 4)]
    calls += [lambda: torch.empty_strided((4, 4), (4, 1)), lambda: torch.ops.aten.empty.memory_format([4, 4])]
    for call in calls * 2:
        call().zero_()
    torch._C._set_deterministic_algorithms(True)  # The public one imports Inductor.
    assert all(call().isnan().all() for call in calls)


def promotions():
    whole = torch.arange(1, 5)
    return {"div": whole / whole, "scalar": whole * 0.1, "sqrt": whole.sqrt(), "arange": torch.arange(0.0, 1, 0.3)}


@scenario
def default_dtype():
    promotions(), promotions()
    with setting(torch.set_default_dtype, torch.float64, torch.float32):
        promoted = promotions()
    assert {each.dtype for each in promoted.values()} == {torch.float64}
    return promoted | promotions() | under(setting(torch.set_default_dtype, torch.float64, torch.float32))


@scenario
def default_tensor_type():
    seen = under(setting(torch.set_default_tensor_type, torch.DoubleTensor, torch.FloatTensor))
    assert seen["during: zeros"][1].dtype == torch.float64
    return seen


@scenario
def default_device():
    seen = under(setting(torch.set_default_device, "meta", None))
    assert seen["during: zeros"][1].is_meta
    return seen


def products():
    x, y = torch.rand(2, 64, 64, generator=torch.Generator().manual_seed(0))
    (product := x.requires_grad_() @ y).sum().backward()
    return {"mm": product, "grad": x.grad, "linear": F.linear(x, y, y[0]), "bmm": x[None] @ y[None]}


@scenario
def matmul_precision():
    """It changes bits only on a processor with bfloat16."""
    products(), products()
    with setting(torch.set_float32_matmul_precision, "medium", "highest"):
        reduced = products()
    return prefixed(reduced=reduced, after=products())


@scenario
def fp32_precision():
    seen = {}
    for name, owner in {"all": torch.backends.mkldnn, "matmul": torch.backends.mkldnn.matmul}.items():
        products(), products()
        with setting(functools.partial(setattr, owner, "fp32_precision"), "bf16", "none"):
            seen[name] = products()
    return prefixed(**seen, after=products())
