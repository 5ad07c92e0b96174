"""Runs a suite in two processes side by side, and compares their records."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

TESTS = Path(__file__).parents[2]


def differences(plain, boosted, path=""):
    """Each field that differs, as (path, plain value, boosted value)."""
    if isinstance(plain, dict) and isinstance(boosted, dict):
        for key in plain | boosted:
            yield from differences(plain.get(key, "absent"), boosted.get(key, "absent"), f"{path}/{key}".lstrip("/"))
    elif plain != boosted:
        yield path, plain, boosted


def explain(plain, boosted, most=6):
    """Says how two records of a case differ, in the first run in which they do."""
    lines = [f"case {plain['key']}: {plain['title']}"]
    if (plain["key"], plain["title"]) != (boosted["key"], boosted["title"]):
        return f"{lines[0]}\n  the boosted process drew another case, {boosted['key']}: {boosted['title']}"
    for run, (expected, actual) in enumerate(zip(plain["runs"], boosted["runs"], strict=False)):
        if found := list(differences(expected, actual)):
            lines += [f"  {name} = {text}" for name, text in list(expected["given"].items())[:12]]
            for path, ours, theirs in found[:most]:
                lines += [f"  run {run}, {path}", f"    plain:   {ours!s:.500}", f"    boosted: {theirs!s:.500}"]
            lines += [f"  and {len(found) - most} more fields"] * (len(found) > most)
            break
    return "\n".join(lines)


def start(arguments, folder, side, stack):
    # glibc fills new memory with this byte, so a result that was never written differs at once, not now and then.
    settled = {"MALLOC_PERTURB_": "85" if side == "plain" else "170", "PYTHONHASHSEED": "0", "PYBOOST_BOOST": "0"}
    settled |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}
    settled["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", __package__, *arguments, "--write", folder / f"{side}.gz"]
    with open(folder / f"{side}.log", "w") as log:
        process = stack.enter_context(subprocess.Popen(command, env=os.environ | settled, stdout=log, stderr=log))
    stack.callback(process.kill)
    return process


def compare(arguments, second=("--boost", "on")):
    """Returns the number of cases, and an explanation of each that differs."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sides = {"plain": [*arguments, "--boost", "off"], "boosted": [*arguments, *second]}
        for side, process in [(side, start(given, folder, side, stack)) for side, given in sides.items()]:
            if process.wait():
                log = (folder / f"{side}.log").read_text(errors="replace")
                last = log[max(log.rfind("\ncase "), 0) :]
                raise RuntimeError(f"The {side} process ended with status {process.returncode}:{last:.6000}")
        files = [stack.enter_context(gzip.open(folder / f"{side}.gz")) for side in sides]
        count, differing = 0, []
        for plain, boosted in zip(*files, strict=True):
            count += 1
            if plain != boosted:
                differing.append(explain(json.loads(plain), json.loads(boosted)))
        return count, differing


def report(count, differing, most=5):
    titles = [explanation.partition("\n")[0][:160] for explanation in differing[most : most + 40]]
    return "\n\n".join([f"{len(differing)} of {count} cases differ.", *differing[:most], "\n".join(titles)]).strip()
