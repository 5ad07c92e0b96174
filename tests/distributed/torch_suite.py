"""torch's own tests of a backend, on ours. test_torch_suite.py runs this file in a pytest of its own."""

import os

import torch.distributed.optim
import torch.multiprocessing
from torch.testing._internal.distributed import distributed_test

import pyboost.distributed  # noqa: F401  # Once, and not in each rank of each test.

# The module has chosen the tests that are meant for gloo by now.
distributed_test.BACKEND = os.environ["BACKEND_UNDER_TEST"]


class TestBackend(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._start_processes(torch.multiprocessing.get_context("fork").Process)  # Spawning takes ten times as long.
