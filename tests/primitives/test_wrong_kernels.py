"""`pyboost check` fails the mistakes that real kernels make, and checks the rules on a device."""

import primitive_kernels
import pytest
import torch

import pyboost as pb
from pyboost.testing import check_device
from pyboost.testing.conformance.suite import decomposed_ops


def first(count, x):
    """As a kernel whose grid stops there."""
    return torch.where(torch.arange(x.numel()).view(x.shape) < count, x, 0)


def sum_in_16_bits(x):
    total = x[..., 0]
    for column in x.unbind(-1)[1:300]:
        total = total + column
    return total if x.shape[-1] > 300 else x.sum(-1)


WRONG = {
    "a sum of the first 256": ("PrimSum", lambda x: x[..., :256].sum(-1)),
    "a sum of whole blocks": ("PrimSum", lambda x: x[..., : x.shape[-1] // 256 * 256 or None].sum(-1)),
    "a sum that skips a full last block": (
        "PrimSum",
        lambda x: x[..., : -256 * (x.shape[-1] % 256 == 0) or None].sum(-1),
    ),
    "a sum of 65,535 rows": ("PrimSum", lambda x: first(65535, x.sum(-1))),
    "a sum in 16 bits": ("PrimSum", sum_in_16_bits, torch.bfloat16),
    "a scan that restarts": ("PrimCumsum", lambda x: torch.cat([part.cumsum(-1) for part in x.split(1024, -1)], -1)),
    "a maximum of the first 65,536": ("PrimAmax", lambda x: x[..., :65536].amax(-1)),
    "a maximum that loses NaN": ("PrimAmax", lambda x: (x.where(x == x, -9) if x.shape[-1] > 64 else x).amax(-1)),
    "a product that stops at 64": ("PrimBmm", lambda x, y: x[..., :64] @ y[:, :64]),
    "a product of one tile": ("PrimBmm", lambda x, y: (x @ y) * (torch.arange(y.shape[2]) < 128)),
    "a product of 1,024 matrices": ("PrimBmm", lambda x, y: (x @ y) * (torch.arange(len(x)) < 1024).view(-1, 1, 1)),
    "a copy of four axes": ("PrimCopy", lambda out, x: out.copy_(x) if x.dim() <= 4 else out.zero_()),
    "an addition of six axes": ("PrimAdd", lambda x, y: x + y if x.dim() <= 6 else x),
    "an addition of 65,536 elements": ("PrimAdd", lambda x, y: first(65536, x + y)),
    "erfc from erf": ("PrimErfc", lambda x: 1 - x.erf()),
    "an exp that clamps": ("PrimExp", lambda x: x.where(~x.isfinite() | (x > -30), -30).exp()),
    "a gather by 16-bit indices": ("PrimGather", lambda x, index: x.gather(-1, index % 65536)),
    "a sort by 16-bit positions": ("PrimArgsort", lambda x: x.argsort(stable=True) % 65536),
    "a count in 16 bits": ("PrimIota", lambda out: out.copy_(torch.arange(len(out)) % 65536), torch.int64),
}


@pytest.mark.sweep
@pytest.mark.parametrize("fault", WRONG)
@pytest.mark.long
def test_a_wrong_kernel_fails(opaque, fault):
    name, compute, dtype = (*WRONG[fault], torch.float32)[:3]

    @pb.register(name, "npusim", [dtype])
    def kernel(op, *args):
        values = compute(*[primitive_kernels.in_place(op, x) for x in args])
        return args[0] if op.schema.args[0].written else values.contiguous().to(opaque)

    _, result = check_device("npusim", name)
    assert result.status == "failed" and "differs in" in result.detail


def test_only_a_device_with_primitives_has_rules_to_check(opaque):
    with pytest.raises(ValueError, match="npusim has no primitives"):
        decomposed_ops("npusim")
    primitive_kernels.register("npusim")
    assert {"aten::gelu", "aten::convolution", "aten::index_add_"} <= {op.name for op in decomposed_ops("npusim")}
