"""Checks that a device's kernels agree with the CPU's: on samples, or inside a running model."""

from .conformance.declarations import declare_skip, declare_tolerance
from .conformance.faults import MismatchError
from .conformance.sampling import TensorMaker, register_samples
from .conformance.shadowing import shadow
from .conformance.suite import Result, check_device, conformance_tests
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
