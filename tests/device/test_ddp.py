from pathlib import Path

import pytest
from processes import torchrun


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["npusim", "opaque"])
def test_ddp_over_gloo_matches_one_process(name):
    assert torchrun(Path(__file__).with_name("ddp_worker.py"), name).count("agreed") == 2
