import torch
from torch._dynamo.testing import CompileCounterWithBackend

import pyboost as pb


def all_seven(x, v):
    rows, columns = pb.meshgrid(v, x[0], indexing="ij")
    y = pb.pad(pb.mul(pb.mul(2, x), rows + columns), [(1, x.shape[1]), (0, 2)], 1.5)
    y = pb.reshape(pb.tile(y, (2, 1)), [y.shape[1], -1])
    scratch = (
        pb.empty((x.shape[0], 2), torch.int32, "cpu").zero_(),
        pb.empty_like(y).fill_(1),
        pb.empty(x.shape).zero_(),
    )
    return y, scratch, pb.OpRunner("Reshape")(x, pb.ValueTuple((-1,)))


def test_one_graph_serves_all_sizes_with_gradients():
    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(all_seven, fullgraph=True, dynamic=True, backend=backend)
    for rows, columns in [(3, 4), (5, 7), (600, 500)]:
        x, v = torch.randn(rows, columns, requires_grad=True), torch.randn(rows)
        results = [function(x, v) for function in (compiled, all_seven)]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(result[0].sum(), x) for result in results))
    assert backend.frame_count == 1


def test_export_keeps_sizes_dynamic():
    class Model(torch.nn.Module):
        def forward(self, x):
            return pb.tile(pb.pad(pb.mul(x, x), [(1, 1), (0, 0)]), (1, 2))

    exported = torch.export.export(Model(), (torch.ones(3, 4),), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    x = torch.randn(100_000, 4)
    torch.testing.assert_close(exported.module()(x), Model()(x))
