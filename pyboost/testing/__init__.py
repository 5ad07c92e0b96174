"""Checks that a device's kernels agree with the CPU's: on samples, or inside a running model."""

from .conformance.declarations import declare_skip, declare_tolerance, register_samples
from .conformance.faults import MismatchError
from .conformance.maker import TensorMaker
from .conformance.pytest_suite import conformance_tests
from .conformance.shadowing import shadow
from .conformance.suite import Result, check_device
from .conformance.trial import assert_matches_cpu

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
