"""Runs commands in forks of one process, so that each is fresh but need not import torch again.

Each line of standard input is a job in JSON, and is answered by the command's exit status.
"""

import importlib
import json
import os
import runpy
import signal
import sys
import traceback

import pytest
import torch  # noqa: F401


def execute(program, *words):
    if program == "pytest":
        return pytest.main([*words, "-p", "no:cacheprovider"])
    sys.argv = [program, *words] if program == "pyboost" else list(words)
    try:
        if program == "pyboost":
            runpy.run_module("pyboost", run_name="__main__")
        else:
            runpy.run_path(words[0], run_name="__main__")
    except SystemExit as stop:
        return stop.code
    return 0


def become(job):
    signal.alarm(200)
    os.chdir(job["cwd"])
    sys.path[:0] = job["path"]
    importlib.invalidate_caches()
    for descriptor, name in enumerate(job["outputs"], 1):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    try:
        return int(execute(*job["command"]))
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


if __name__ == "__main__":
    sys.dont_write_bytecode = True  # A plugin may be edited twice in one second.
    del sys.path[0]
    for line in sys.stdin:
        job = json.loads(line)
        for module in job["preload"]:
            importlib.import_module(module)
        if (child := os.fork()) == 0:
            os._exit(become(job))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
