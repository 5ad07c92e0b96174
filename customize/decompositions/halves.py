"""The rules that a device with no float32 runs in 16 bits. All others would fall back there.

Each is exact, or rounds a few times and has no step that overflows where the result does not.
"""

from ...dispatcher.decompose.decomposition import IN_HALVES

_EXACT = """
    abs amin aminmax argmax argmin ceil clamp clamp_max clamp_min eq fmax fmin ge gt isnan le lt max maximum min minimum
    ne neg relu sgn sign threshold_backward trunc
"""
_ROUNDED = "_log_softmax _softmax add div mul reciprocal rsqrt rsub sigmoid sub"

IN_HALVES.update(f"aten::{name}" for name in f"{_EXACT} {_ROUNDED}".split())
