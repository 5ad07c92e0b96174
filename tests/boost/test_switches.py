"""The three ways to turn the boost on, and what happens where it cannot work."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from cores import needs_core
from processes import python, run_source

import pyboost as pb

SAY_IF_BOOSTED = """
import sys
big = torch.empty(1 << 20)
load = sys.modules.get("pyboost.dispatcher.compiled.load")
print(bool(load and load.core and load.core.heap_bytes()[0]))
"""


@needs_core
@pytest.mark.parametrize(
    ("imports", "value"), [("torch", "1"), ("pyboost.distributed, torch", "1"), ("pyboost, torch", "0")]
)
def test_the_variable(imports, value):
    assert run_source(f"import {imports}{SAY_IF_BOOSTED}", PYBOOST_BOOST=value) == f"{value == '1'}\n"


@needs_core
def test_the_command_runs_a_script_as_python_would(tmp_path):
    script = tmp_path / "my job.py"
    script.write_text(
        textwrap.dedent("""
        import os, sys
        assert "torch" not in sys.modules and sys.path[0] == os.path.dirname(__file__)
        import torch
        """)
        + SAY_IF_BOOSTED
        + "print(sys.argv[1:], input()); sys.exit(5)"
    )
    command = [Path(sys.executable).with_name("pyboost"), "run", script, "--json", "a b"]
    done = subprocess.run(command, input="typed", capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (5, "True\n['--json', 'a b'] typed\n"), done.stderr


@pytest.mark.parametrize(
    ("setting", "why"),
    [
        ("os.environ['PYBOOST_CORE'] = 'python'", "it needs the compiled core, and PYBOOST_CORE=python is set"),
        pytest.param("resource.setrlimit(resource.RLIMIT_AS, (1 << 40, -1))", "`ulimit -v`", marks=needs_core),
    ],
)
def test_an_obstacle_is_told_once_and_the_program_goes_on(setting, why):
    source = f"import os, resource; {setting}; import torch, pyboost as pb; pb.boost(), pb.boost(), pb.boost(False)"
    command = [sys.executable, "-c", f"{source}, pb.boost(){SAY_IF_BOOSTED}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout, done.stderr.count(why)) == (0, "False\n", 1), done.stderr


@needs_core
@pytest.mark.sweep
@pytest.mark.timeout(600)
def test_tracers_a_plugin_device_and_checked_groups_work_beside_it():
    files = "dispatcher/test_tracers.py", "device/test_torch_device.py", "distributed/test_collectives.py"
    python("-m", "pytest", "-q", *(f"tests/{file}" for file in files), timeout=600, PYBOOST_BOOST="1")


def test_a_word_is_no_switch():
    with pytest.raises(pb.ArgumentTypeError, match="boost: on must be a bool, but got 'off'"):
        pb.boost("off")
