"""Mul, Pad and Tile with outputs of 2^10 to 2^19 elements, beside torch and numpy."""

import statistics

from cases import MIDDLE
from timing import interleaved, machine, print_table


def main() -> None:
    print(machine(), "\n")
    rows, speedups = [], []
    for case in MIDDLE:
        times = interleaved(case.checked(), rounds=21)
        speedups.append([peer / times["pyboost"] for peer in (times["torch"], min(times["torch"], times["numpy"]))])
        rows.append(
            (f"{case.family} {case.title}", f"{times['pyboost'] * 1e6:.1f}", *map("{:.2f}".format, speedups[-1]))
        )
    for title, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)):
        rows.append((f"**{title}**", "", *(f"**{summary(column):.2f}**" for column in zip(*speedups, strict=True))))
    print_table(("case", "µs", "torch", "the better"), rows)


if __name__ == "__main__":
    main()
