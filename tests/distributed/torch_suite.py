"""torch's own tests for gloo, on our backend. test_torch_suite.py runs this file."""

import gc
import inspect
import re
import unittest

import torch.distributed.optim
import torch.multiprocessing
from torch.testing._internal.distributed import distributed_test

import pyboost.distributed  # noqa: F401  # Once, and not in each rank of each test.

distributed_test.BACKEND = "pyboost"  # By now the module has chosen the tests that are meant for gloo.


class TestBackend(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        gc.freeze()
        self._start_processes(torch.multiprocessing.get_context("fork").Process)  # Spawning takes ten times as long.


for name, test in vars(distributed_test.DistributedTest._DistTestBase).items():
    if name.startswith("test") and re.search(r"@skip_if_(lt_x|no)_gpu", inspect.getsource(test)):
        # It would start its ranks, only to be skipped there.
        setattr(TestBackend, name, unittest.skip("it needs a GPU")(test))
