"""The cost of an op that falls back from npusim, beside the same op on the CPU."""

import statistics

import torch
from timing import interleaved, print_table

import pyboost as pb

CALLS = {"add": "torch.add({0}, {0})", "neg": "torch.neg({0})", "relu": "torch.relu({0})", "sum": "torch.sum({0})"}


def main() -> None:
    device = pb.enable_device("npusim")
    rows = []
    for elements, note in (16, ""), (1_000_000, ""), (16, ", one primitive"):
        if note:  # Every op then has a rule to try, which lacks the other primitives.
            pb.register("PrimSin", "npusim")(lambda op, x: x.cpu().sin().to(device))
        host = torch.randn(elements)
        scope = {"torch": torch, "host": host, "on_device": host.to(device)}
        ratios = []
        for call in CALLS.values():
            ours, native = call.format("on_device"), call.format("host")
            before = sum(pb.fallback_counts().values())
            assert torch.equal(eval(ours, scope).cpu(), eval(native, scope))
            assert sum(pb.fallback_counts().values()) == before + 1
            times = interleaved({"ours": ours, "native": native}, scope)
            ratios.append(times["ours"] / times["native"])
        rows.append(
            (f"{elements:,}{note}", *(f"{r:.2f}" for r in ratios), f"**{statistics.geometric_mean(ratios):.2f}**")
        )
    print_table(("elements", *CALLS, "geometric mean"), rows)


if __name__ == "__main__":
    main()
