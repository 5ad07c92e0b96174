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


@pytest.mark.sweep
def test_infer_gives_the_cpus_shapes_dtypes_and_strides():
    tally = json.loads(python(Path(__file__).with_name("infer_sweep.py")))
    need_values = {"aten::_local_scalar_dense", "aten::allclose", "aten::repeat_interleave.Tensor"}
    # For the embedding, torch's two kernels size an output differently that neither of them fills.
    assert tally["compared"] > 400 and set(tally["differences"]) <= {*need_values, "aten::_embedding_bag_forward_only"}
