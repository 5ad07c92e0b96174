"""Runs the named scenarios, plain and boosted, and prints how the two differ.

A fresh process takes seconds, so each run is a fork of this one. What a scenario changes, or a crash, ends with it.
"""

import json
import os
import signal
import sys
import traceback
import warnings

import torch
from boost.scenarios import SCENARIOS, described, warm_up


def in_a_fork(scenario, boost):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            signal.alarm(150 if scenario.slow else 30)  # A deadlock must fail one test only.
            os.dup2(2, 1)
            try:
                seen = scenario.run(boost) if scenario.switches else scenario.run()
                outcome = {"seen": {str(label): described(value) for label, value in (seen or {}).items()}}
            except BaseException:
                outcome = {"failure": traceback.format_exc()}
            with open(writer, "w") as pipe:
                json.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return json.loads(text) if text and not status else {"failure": f"The process ended with status {status}."}


def outcomes(names):
    """For each name, the plain outcome and the boosted one."""
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    warnings.simplefilter("ignore")
    warm_up()
    plain = {name: in_a_fork(SCENARIOS[name], lambda on=True: None) for name in names}

    import pyboost as pb  # Only now, since the import alone might change torch.

    boosted = {name: in_a_fork(SCENARIOS[name], pb.boost) for name in names if SCENARIOS[name].switches}
    pb.boost()
    warm_up()
    boosted |= {name: in_a_fork(SCENARIOS[name], None) for name in names if name not in boosted}
    return {name: (plain[name], boosted[name]) for name in names}


def differences(plain, boosted):
    sides = {"plain": plain, "boosted": boosted}
    if failures := [f"{side}: {outcome['failure']}" for side, outcome in sides.items() if "failure" in outcome]:
        return failures
    plain, boosted = plain["seen"], boosted["seen"]
    return [
        f"{label}\n    plain: {plain.get(label)}\n  boosted: {boosted.get(label)}"
        for label in plain | boosted
        if plain.get(label) != boosted.get(label)
    ]


if __name__ == "__main__":
    print(json.dumps({name: differences(*both) for name, both in outcomes(sys.argv[1:]).items()}))
