"""Compares a boosted process with a plain one. With PYTHONPATH=tests:

python -m boost.comparison random --seed 1 --count 5000     compare, and explain the cases that differ
python -m boost.comparison ops --only add/float32           the same, for the cases whose keys begin so
python -m boost.comparison random --only 123 --boost on     print one case in full, from this process
python -m boost.comparison ops --control                    compare two plain processes
"""

import argparse
import contextlib
import faulthandler
import gc
import gzip
import json
import sys

from .sides import compare, report

COUNTS = {"random": 3000, "large": 600, "ops": 32, "modules": 12, "optimizers": 40}


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=COUNTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, help="random cases, or the most samples of each entry of a database")
    parser.add_argument("--only", metavar="KEY", help="one case, or in a database the cases under this path")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--show", type=int, default=5, help="how many differing cases to explain")
    parser.add_argument("--control", action="store_true", help="leave the second process plain too")
    parser.add_argument("--boost", choices=["on", "off"], help="run in this process alone, and print the records")
    parser.add_argument("--write", metavar="FILE", help="with --boost: write them here, as gzipped lines of JSON")
    parser.add_argument("--fault", help="with --boost on: break negation in one of the ways in faults.py")
    return parser.parse_args()


def cases(options):
    chosen = options.seed, options.count or COUNTS[options.suite], options.only
    if options.suite in ("random", "large"):
        from . import random_cases

        return random_cases.cases(*chosen, large=1 if options.suite == "large" else 0.015)
    from . import databases

    suite = getattr(databases, options.suite)
    return (case for case in suite(*chosen) if databases.wanted(case.key, options.only))


def run(options, stack):
    import torch

    from . import faults
    from .records import record

    faulthandler.enable()
    torch.set_num_threads(options.threads)
    torch.set_warn_always(True)  # Or a case's warnings would depend on the cases before it.
    if options.boost == "on":
        boost()
        if options.fault:
            stack.enter_context(faults.injected(options.fault))
    chosen = cases(options)
    gc.freeze()
    if not options.write:
        for case in chosen:
            show(record(case, limit=4096))
        return
    with gzip.open(options.write, "wt", compresslevel=1) as file:
        for case in chosen:
            print(f"\ncase {case.key}: {case.title}", file=sys.stderr, flush=True)  # In case of a crash.
            print(json.dumps(record(case)), file=file)


def boost():
    import torch

    import pyboost as pb
    from pyboost.dispatcher.compiled import load

    pb.boost()
    large = torch.empty(1 << 20)
    assert load.core and load.core.heap_bytes()[0] >= large.nbytes, "The boost is off, so all would agree."


def show(seen, indent=""):
    for key, value in seen.items():
        value = dict(enumerate(value)) if key == "runs" else value
        if isinstance(value, dict):
            print(f"{indent}{key}:")
            show(value, f"{indent}  ")
        else:
            print(f"{indent}{key}: {value}")


def main():
    options = parse()
    if options.boost:
        with contextlib.ExitStack() as stack:
            return run(options, stack)
    count, differing = compare(sys.argv[1:], ["--boost", "off" if options.control else "on"])
    print(report(count, differing, options.show))
    return bool(differing) or not count


if __name__ == "__main__":
    sys.exit(main())
