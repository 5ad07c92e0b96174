"""The cost of a call: every op outside the core that torch also has, on small tensors, beside the same torch call."""

import statistics

import torch
import torch.nn.functional as F
from timing import interleaved, machine, print_table

import pyboost as pb

# An op with no `pb.` function is called through an OpRunner that was made beforehand.
RUNNERS = ("Cast", "DepthwiseConv2D", "DynamicBroadcastTo", "SiLUGrad")
CALLS = {
    "Cast": ("Cast(x, torch.float64)", "x.to(torch.float64)"),
    "DepthwiseConv2D": ("DepthwiseConv2D(image, filter)", "F.conv2d(image, kernels, groups=4)"),
    "DivMod": ("pb.div(x, y)", "torch.div(x, y)"),
    "DynamicBroadcastTo": ("DynamicBroadcastTo(v, (4, 4))", "torch.broadcast_to(v, (4, 4)).contiguous()"),
    "GroupNorm": ("pb.group_norm(image, 2, v, v)", "F.group_norm(image, 2, v, v)"),
    "Identity": ("pb.clone(x)", "torch.clone(x)"),
    "InplaceCopy": ("pb.copy_(out, x)", "out.copy_(x)"),
    "InplaceIndexAdd": ("pb.index_add_(out, 0, index, x)", "out.index_add_(0, index, x)"),
    "LayerNormExt": ("pb.layer_norm(x, (4,), v, v)", "F.layer_norm(x, (4,), v, v)"),
    "MaskedSelect": ("pb.masked_select(x, mask)", "torch.masked_select(x, mask)"),
    "MatMul": ("pb.mm(x, y)", "torch.mm(x, y)"),
    "MatMulExt": ("pb.matmul(x, y)", "torch.matmul(x, y)"),
    "Max": ("pb.max(x)", "torch.max(x)"),
    "MeanExt": ("pb.mean(x, 1)", "torch.mean(x, 1)"),
    "Min": ("pb.min(x)", "torch.min(x)"),
    "NewEmpty": ("pb.new_empty(x, (4, 4))", "x.new_empty((4, 4))"),
    "NewOnes": ("pb.new_ones(x, (4, 4))", "x.new_ones((4, 4))"),
    "NewZeros": ("pb.new_zeros(x, (4, 4))", "x.new_zeros((4, 4))"),
    "NonZero": ("pb.nonzero(mask)", "torch.nonzero(mask)"),
    "PixelShuffle": ("pb.pixel_shuffle(image, 2)", "F.pixel_shuffle(image, 2)"),
    "PowScalarTensor": ("pb.pow(2, x)", "torch.pow(2, x)"),
    "PowTensorScalar": ("pb.pow(x, 2)", "torch.pow(x, 2)"),
    "ProdExt": ("pb.prod(x, 1)", "torch.prod(x, 1)"),
    "Round": ("pb.round(x)", "torch.round(x)"),
    "SearchSorted": ("pb.searchsorted(v, x)", "torch.searchsorted(v, x)"),
    "SiLU": ("pb.silu(x)", "F.silu(x)"),
    "SiLUGrad": ("SiLUGrad(y, x)", "silu_backward(y, x)"),
    "SumExt": ("pb.sum(x, 1)", "torch.sum(x, 1)"),
    "UniqueConsecutive": ("pb.unique_consecutive(index)", "torch.unique_consecutive(index)"),
}


def make_scope() -> dict[str, object]:
    torch.manual_seed(0)
    x, y, filter = torch.randn(4, 4), torch.randn(4, 4), torch.randn(1, 4, 3, 3)
    return {
        "pb": pb,
        "torch": torch,
        "F": F,
        "silu_backward": torch.ops.aten.silu_backward.default,
        **{name: pb.OpRunner(name) for name in RUNNERS},
        "x": x,
        "y": y,
        "mask": y > 0,
        "out": torch.ones(4, 4),
        "v": torch.randn(4).sort().values,
        "index": torch.tensor([0, 2, 2, 1]),
        "image": torch.randn(1, 4, 4, 4),
        "filter": filter,
        "kernels": filter.view(4, 1, 3, 3),
    }


def main() -> None:
    for name, pair in CALLS.items():
        ours, theirs = (eval(statement, make_scope()) for statement in pair)
        if name == "NewEmpty":
            ours, theirs = ours.zero_(), theirs.zero_()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)

    times = interleaved({statement: statement for pair in CALLS.values() for statement in pair}, make_scope())
    ratios = {name: times[ours] / times[theirs] for name, (ours, theirs) in CALLS.items()}
    rows = [
        (name, f"`{ours}`", f"{times[ours] * 1e6:.2f}", f"{times[theirs] * 1e6:.2f}", f"{ratios[name]:.2f}")
        for name, (ours, theirs) in CALLS.items()
    ]
    for title, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        rows.append((f"**{title}**", "", "", "", f"**{summary(ratios.values()):.2f}**"))
    print(machine(), "\n")
    print_table(("op", "call", "µs", "torch, µs", "ratio"), rows)


if __name__ == "__main__":
    main()
