import json
from pathlib import Path

import pytest
from processes import python


@pytest.mark.sweep
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", ["npusim", "opaque"])
def test_every_dense_op_agrees_with_the_cpu(name):
    tally = json.loads(python(Path(__file__).with_name("opinfo_sweep.py"), name, timeout=1100))
    print(name, tally["passed"])
    assert tally["failed"] == {}
    assert tally["passed"]["forward"] > 650 and tally["passed"]["backward"] > 500 and tally["passed"]["out"] > 300
