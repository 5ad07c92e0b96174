"""The cost of a call: the seven core ops on 4x4 float32 CPU tensors, beside the same torch calls."""

import statistics

import torch
import torch.nn.functional as F
from timing import interleaved, machine, print_table

import pyboost as pb

# Each op as a `pb.` function, through an OpRunner with boxed arguments that were made beforehand, and in torch.
CALLS = {
    "mul": ("pb.mul(x, y)", "Mul(x, y)", "torch.mul(x, y)"),
    "reshape": ("pb.reshape(x, (2, 8))", "Reshape(x, shape)", "torch.reshape(x, (2, 8))"),
    "meshgrid": ("pb.meshgrid(v, v, indexing='ij')", "Meshgrid(vectors, ij)", "torch.meshgrid(v, v, indexing='ij')"),
    "empty": ("pb.empty((4, 4))", "Empty(size, float32, cpu)", "torch.empty((4, 4))"),
    "empty_like": ("pb.empty_like(x)", "EmptyLike(x, float32, cpu)", "torch.empty_like(x)"),
    "pad": ("pb.pad(x, ((1, 1), (1, 1)))", "Pad(x, paddings, zero)", "F.pad(x, (1, 1, 1, 1))"),
    "tile": ("pb.tile(x, (2, 2))", "Tile(x, dims)", "torch.tile(x, (2, 2))"),
}
# A call with boxed arguments or a device, and the plain call that it means.
SPELLINGS = {
    "Reshape(x, shape)": "Reshape(x, (2, 8))",
    "Meshgrid(vectors, ij)": "Meshgrid((v, v), 0)",
    "Empty(size, float32, cpu)": "Empty((4, 4), torch.float32, device)",
    "EmptyLike(x, float32, cpu)": "EmptyLike(x, torch.float32, device)",
    "Pad(x, paddings, zero)": "Pad(x, ((1, 1), (1, 1)), 0)",
    "Tile(x, dims)": "Tile(x, (2, 2))",
    "pb.empty((4, 4), device='cpu')": "pb.empty((4, 4))",
    "pb.empty_like(x, device='cpu')": "pb.empty_like(x)",
    "pb.new_empty(x, (4, 4), device='cpu')": "pb.new_empty(x, (4, 4))",
    "pb.new_zeros(x, (4, 4), device='cpu')": "pb.new_zeros(x, (4, 4))",
}
BOXED = {
    "shape": pb.ValueTuple((2, 8)),
    "size": pb.ValueTuple((4, 4)),
    "dims": pb.ValueTuple((2, 2)),
    "paddings": pb.ValueTuple([pb.ValueTuple((1, 1))] * 2),
    "ij": pb.Int64Imm(0),
    "float32": pb.Int64Imm(43),
    "cpu": pb.Int64Imm(3),
    "zero": pb.Scalar(0),
}


def make_scope(requires_grad: bool) -> dict[str, object]:
    x, y, v = (torch.randn(shape, requires_grad=requires_grad) for shape in ((4, 4), (4, 4), (4,)))
    runners = {name: pb.OpRunner(name) for name in (boxed.partition("(")[0] for _, boxed, _ in CALLS.values())}
    tensors = {"x": x, "y": y, "v": v, "vectors": pb.ValueTuple((v, v))}
    return {"pb": pb, "torch": torch, "F": F, "device": x.device, **tensors, **runners, **BOXED}


def measure(statements: list[str], scope: dict[str, object]) -> list[float]:
    """The seconds that each takes. All must give what the last one does."""
    *results, expected = (eval(statement, scope) for statement in statements)
    for result in results:
        if "empty" in statements[0].lower():
            result, expected = result.zero_(), expected.zero_()
        torch.testing.assert_close(result, expected, rtol=0, atol=0, check_stride=True)
    return list(interleaved({statement: statement for statement in statements}, scope, rounds=61).values())


def print_spellings() -> None:
    times = {call: measure([call, plain], make_scope(False)) for call, plain in SPELLINGS.items()}
    print_table(("call", "over the plain call"), [(call, f"{own / plain:.2f}") for call, (own, plain) in times.items()])


def print_torchs_own_ways() -> None:
    """What it costs to put a Python function behind an op with torch alone."""
    library = torch.library.Library("bench", "DEF")
    library.define("mul(Tensor a, Tensor b) -> Tensor")
    library.impl("mul", lambda a, b: torch.mul(a, b), "CPU")

    @torch.library.custom_op("bench::custom_mul", mutates_args=())
    def custom_mul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.mul(a, b)

    scope = make_scope(False) | {"library_mul": torch.ops.bench.mul.default, "custom_mul": custom_mul}
    *times, native = measure(["library_mul(x, y)", "custom_mul(x, y)", "torch.mul(x, y)"], scope)
    print_table(("Library.impl mul", "custom_op mul"), [[f"{seconds / native:.2f}" for seconds in times]])


def main() -> None:
    print(machine(), "\n")
    rows, ratios = [], []
    for name, (function, runner, native) in CALLS.items():
        plain, boxed, theirs = measure([function, runner, native], make_scope(False))
        tracked, theirs_tracked = measure([function, native], make_scope(True))
        ratios.append((plain / theirs, boxed / theirs, tracked / theirs_tracked))
        rows.append((name, f"{theirs * 1e6:.2f}", *(f"{ratio:.2f}" for ratio in ratios[-1])))
    for title, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        rows.append((f"**{title}**", "", *(f"**{summary(column):.2f}**" for column in zip(*ratios, strict=True))))
    print_table(("call", "torch, µs", "`pb.`", "boxed", "`requires_grad`"), rows)
    print_spellings()
    print_torchs_own_ways()


if __name__ == "__main__":
    main()
