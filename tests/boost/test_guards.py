"""Wherever a shortcut would be wrong, a boosted process does what a plain one does. The cases are in scenarios.py."""

import json

import pytest
from boost.scenarios import SCENARIOS
from cores import needs_core
from processes import python

pytestmark = needs_core


@pytest.fixture(scope="module")
def differences(request):
    """One process serves all the tests that were selected."""
    tests = [item for item in request.session.items if getattr(item, "function", None) is test_as_in_plain_torch]
    names = [test.callspec.params["name"] for test in tests]
    return json.loads(python("-m", "boost.outcomes", *names, PYBOOST_BOOST="0", OPENBLAS_NUM_THREADS="1"))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sweep] * scenario.slow) for name, scenario in SCENARIOS.items()]
)
def test_as_in_plain_torch(name, differences):
    if found := differences[name]:
        pytest.fail("\n".join([f"{len(found)} differences, beginning with:", *found[:8]]), pytrace=False)
