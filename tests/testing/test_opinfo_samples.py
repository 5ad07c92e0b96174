"""Kernels of ATen ops, on torch's own samples. Importing those changes torch, so this has a process of its own."""

import json

import pytest
from processes import run_source

pytestmark = pytest.mark.sweep

SOURCE = """
import json, random, numpy, torch, pyboost as pb
from opaque_device import Opaque
from pyboost.dispatcher.tensors import map_tensors
from pyboost.testing import MismatchError, check_device

aten, device = torch.ops.aten, pb.enable_device(Opaque)

def register(name, compute):
    def kernel(op, *args, **kwargs):
        out = kwargs.pop("out", args[0] if name.partition(".")[0].endswith("_") else None)
        result = compute(*map_tensors(lambda tensor: tensor.cpu().double(), args), **kwargs)
        result = map_tensors(lambda tensor: tensor.to(device, torch.float32), result)
        return result if out is None else out.resize_(result.shape).copy_(result)
    pb.register(f"aten::{name}", "opaque", [torch.float32])(kernel)

kernels = {  # a right one and a wrong one
    "addmm": (torch.addmm, lambda c, a, b, beta, alpha: torch.addmm(c, a, b, alpha=alpha)),
    "relu": (torch.relu, lambda x: torch.where(x > 0, x, 0)),
    "add_.Tensor": (torch.add, lambda x, y, alpha: x + y),
    "sub.out": (torch.sub, lambda x, y, alpha: y - alpha * x),
    "mul.Scalar": (torch.mul, lambda x, y: x * int(y)),
    "linear": (aten.linear, lambda x, w, b: aten.linear(x, w)),
    "threshold_backward": (aten.threshold_backward, lambda grad, x, threshold: grad),
    "_softmax_backward_data": (
        lambda grad, y, dim, dtype: y * (grad - (grad * y).sum(dim, keepdim=True)),
        lambda grad, y, dim, dtype: y * grad,
    ),
    "convolution": (aten.convolution, lambda x, w, b, *rest: aten.convolution(x, w.flip(-1), b, *rest)),
}
def seed():
    torch.manual_seed(7), random.seed(7), numpy.random.seed(7)

def draws():
    return torch.rand(1).item(), random.random(), numpy.random.rand()

report = {}
seed()
for name, pair in kernels.items():
    for compute in pair:
        register(name, compute)
        result = check_device(Opaque, f"aten::{name}")[1]
        try:
            exec(result.reproducer, {})
        except MismatchError:
            report.setdefault(name, []).append(f"{result.status} again")
        else:
            report.setdefault(name, []).append(result.status)
register("bernoulli", lambda x, generator: x.bernoulli())  # OpInfo calls it under a seed of its own.
report["random"] = check_device(Opaque, "aten::bernoulli")[1].detail
after = draws()
seed()
assert after == draws()
register("_nnpack_spatial_convolution", None)
report["no samples"] = check_device(Opaque, "aten::_nnpack_spatial_convolution")[1].status
torch.backends.mkldnn.enabled = True  # The import would forbid this.
print(json.dumps(report))
"""


def test_right_kernels_pass_and_wrong_ones_fail():
    report = json.loads(run_source(SOURCE))
    assert report.pop("no samples") == "unchecked"
    assert report.pop("random").startswith("its values are random")
    assert len(report) == 9 and report == {name: ["passed", "failed again"] for name in report}


RULES = """
import json, primitive_kernels, torch, pyboost as pb
from pyboost.testing import check_device

device, names = primitive_kernels.enable(), ["aten::gelu", "aten::index_add_"]
before = [result.status for result in check_device(device, names)[1:]]
pb.register("PrimErf", "opaque")(lambda op, x: x.tanh())
pb.register("PrimErfc", "opaque")(lambda op, x: 1 - x.tanh())
print(json.dumps([before, [result.status for result in check_device(device, names)[1:]]]))
"""


def test_a_decomposed_op_is_checked_with_the_devices_own_kernels():
    assert json.loads(run_source(RULES)) == [["passed", "passed"], ["failed", "passed"]]
