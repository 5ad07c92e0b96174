"""Checks that a device's kernels agree with the CPU's: on samples, or inside a running model."""

from .declarations import declare_skip, declare_tolerance, register_samples
from .faults import MismatchError
from .maker import TensorMaker
from .pytest_suite import conformance_tests
from .shadowing import shadow
from .suite import Result, check_device
from .trial import assert_matches_cpu

__all__ = [
    "MismatchError",
    "Result",
    "TensorMaker",
    "assert_matches_cpu",
    "check_device",
    "conformance_tests",
    "declare_skip",
    "declare_tolerance",
    "register_samples",
    "shadow",
]
