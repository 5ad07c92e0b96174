"""What a device pays for having only the primitives: launches for each ATen call, and the time of a tiny `x + y`."""

import statistics

import numpy as np
import tiny_models
import torch
from timing import interleaved, print_table

import pyboost as pb


class Plain(pb.Device):
    name = "plain"
    caches_memory = True

    def allocate(self, nbytes):
        return np.empty(nbytes, np.uint8)

    def write(self, buffer, offset, data):
        buffer[offset : offset + data.nbytes] = data

    def read(self, buffer, offset, out):
        out[:] = buffer[offset : offset + out.nbytes].data


def through_the_cpu(op, *args):
    results = op(*[arg.cpu() if isinstance(arg, torch.Tensor) else arg for arg in args])
    return args[0].copy_(results) if op.schema.args[0].written else results.contiguous().to("plain")


def launches(device):
    """An ATen call is one that would be a fallback, or a kernel's, if nothing were decomposed."""
    rows, ratios = [], []
    for name, model, inputs in tiny_models.models():
        model, inputs = model.to(device), {key: value.to(device) for key, value in inputs.items()}
        with pb.fallback_policy("error"), pb.profile(keep_events=False) as profile:
            tiny_models.run(model, inputs)
        decomposed = [row for row in profile.rows() if row.route == "decomposed"]
        calls, launched = sum(row.calls for row in decomposed), sum(row.launches for row in decomposed)
        ratios.append(launched / calls)
        rows.append((name, f"{calls:,}", f"{launched:,}", f"{ratios[-1]:.2f}"))
    rows.append(("**geometric mean**", "", "", f"**{statistics.geometric_mean(ratios):.2f}**"))
    print_table(("model", "ATen calls", "launches", "ratio"), rows)


def tiny_call(device):
    """`x + y` has only PrimAdd, and `x - y` a kernel of its own. Both run the same lean function."""

    def kernel(op, x, y, alpha=1):
        out = op.empty(pb.TensorSpec(x.shape, x.dtype))
        first, second, result = (op.device.buffer(t)[: t.nbytes].view(np.float32) for t in (x, y, out))
        np.add(first, second, out=result)
        return out

    pb.register("PrimAdd", "plain")(kernel)
    pb.register("aten::sub.Tensor", "plain")(kernel)
    x, y = torch.randn(4, 4).to(device), torch.randn(4, 4).to(device)
    assert torch.equal((x + y).cpu(), x.cpu() + y.cpu()) and torch.equal((x - y).cpu(), (x + y).cpu())
    times = interleaved({"primitive": "x + y", "own": "x - y"}, {"x": x, "y": y})
    row = ("4x4 float32", *(f"{seconds * 1e6:.1f}" for seconds in times.values()))
    print_table(
        ("x + y", "by its primitive, µs", "by its own kernel, µs", "ratio"),
        [(*row, f"**{times['primitive'] / times['own']:.2f}**")],
    )


def main() -> None:
    device = pb.enable_device(Plain)
    for name in pb.PRIMITIVES:
        pb.register(name, "plain")(through_the_cpu)
    launches(device)
    tiny_call(device)


if __name__ == "__main__":
    main()
