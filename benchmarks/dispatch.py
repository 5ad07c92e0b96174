"""The cost of a call: the seven core ops on 4x4 float32 CPU tensors, beside the same torch calls."""

import statistics

import torch
import torch.nn.functional as F
from timing import interleaved, machine, print_table

import pyboost as pb

CALLS = {
    "mul": ("pb.mul(x, y)", "torch.mul(x, y)"),
    "reshape": ("pb.reshape(x, (2, 8))", "torch.reshape(x, (2, 8))"),
    "meshgrid": ("pb.meshgrid(v, v, indexing='ij')", "torch.meshgrid(v, v, indexing='ij')"),
    "empty": ("pb.empty((4, 4))", "torch.empty((4, 4))"),
    "empty_like": ("pb.empty_like(x)", "torch.empty_like(x)"),
    "pad": ("pb.pad(x, ((1, 1), (1, 1)))", "F.pad(x, (1, 1, 1, 1))"),
    "tile": ("pb.tile(x, (2, 2))", "torch.tile(x, (2, 2))"),
}


def main() -> None:
    library = torch.library.Library("bench", "DEF")
    library.define("mul(Tensor a, Tensor b) -> Tensor")
    library.impl("mul", lambda a, b: torch.mul(a, b), "CPU")

    @torch.library.custom_op("bench::custom_mul", mutates_args=())
    def custom_mul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.mul(a, b)

    scope = {"pb": pb, "torch": torch, "F": F, "x": torch.randn(4, 4), "y": torch.randn(4, 4), "v": torch.randn(4)}
    scope |= {"library_mul": torch.ops.bench.mul.default, "custom_mul": custom_mul}
    peers = {"Library.impl mul": "library_mul(x, y)", "custom_op mul": "custom_mul(x, y)"}
    for name, (ours, theirs) in CALLS.items():
        if not name.startswith("empty"):
            torch.testing.assert_close(eval(ours, scope), eval(theirs, scope), rtol=0, atol=0)

    statements = [*peers.values(), *(statement for pair in CALLS.values() for statement in pair)]
    times = interleaved({statement: statement for statement in statements}, scope, rounds=101)
    pairs = CALLS | {name: (statement, CALLS["mul"][1]) for name, statement in peers.items()}
    ratios = {name: times[ours] / times[theirs] for name, (ours, theirs) in pairs.items()}
    rows = [
        (name, f"{times[ours] * 1e6:.2f}", f"{times[theirs] * 1e6:.2f}", f"{ratios[name]:.2f}")
        for name, (ours, theirs) in pairs.items()
    ]
    rows.insert(
        len(CALLS), ("**geometric mean**", "", "", f"**{statistics.geometric_mean(ratios[n] for n in CALLS):.2f}**")
    )
    print(machine(), "\n")
    print_table(("call", "µs", "torch, µs", "ratio"), rows)


if __name__ == "__main__":
    main()
