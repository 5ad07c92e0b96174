"""The tests of a backend that ship with torch."""

import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

# These build their model only for the name "gloo", or look for the words of its errors.
GLOO_ONLY = {
    "test_accumulate_gradients_no_sync",
    "test_accumulate_gradients_no_sync_allreduce_hook",
    "test_accumulate_gradients_no_sync_allreduce_with_then_hook",
    "test_accumulate_gradients_no_sync_grad_is_view",
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_rank_0_timeout",
    "test_monitored_barrier_gloo_subgroup",
}


@pytest.mark.sweep
@pytest.mark.timeout(600)
@pytest.mark.parametrize("shared_memory", ["0", "1"])
def test_all_pass_that_do_not_ask_for_gloo_itself(start, tmp_path, shared_memory):
    suite = Path(__file__).with_name("torch_suite.py")
    (tmp_path / suite.name).write_text(suite.read_text())  # Away from this project's settings.
    variables = {"BACKEND": "gloo", "WORLD_SIZE": "3", "TEMP_DIR": str(tmp_path)}
    variables["PYBOOST_SHARED_MEMORY"] = shared_memory
    job = start(sys.executable, "-m", "pytest", "--junitxml=results.xml", suite.name, cwd=tmp_path, variables=variables)
    output = job.communicate(timeout=550)[0]
    cases = [
        case for case in ElementTree.parse(tmp_path / "results.xml").iter("testcase") if case.find("skipped") is None
    ]
    failed = {case.get("name") for case in cases if len(case)}
    assert failed == GLOO_ONLY and len(cases) - len(failed) >= 80, output
