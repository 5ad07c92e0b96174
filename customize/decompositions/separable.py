"""The ops whose rules may run on some rows or planes at a time. `splitting.py` does that when memory calls for it."""

from collections.abc import Collection
from typing import Any

from ...dispatcher.decompose.splitting import COUPLED, Coupled


def _declare(coupled: Coupled, names: str) -> None:
    COUPLED.update({f"aten::{name}": coupled for name in names.split()})


def _along_dim(rank: int, given: dict[str, Any]) -> Collection[int]:
    dims = given.get("dim")
    return [dims] if isinstance(dims, int) else dims or range(rank)


def _last(count: int) -> Coupled:
    return lambda rank, given: range(rank - count, rank)


_declare(
    _along_dim,
    """
    _fft_c2c _fft_c2r _fft_r2c
    _log_softmax _log_softmax_backward_data _logcumsumexp _softmax _softmax_backward_data all amax amin aminmax any
    argmax argmin count_nonzero cumprod cumsum glu glu_backward kthvalue linalg_cross linalg_vector_norm max mean
    median min mode nanmedian nansum norm prod sort std std_mean sum topk var var_mean
    """,
)
_declare(lambda rank, given: given["dims"], "flip")
_declare(lambda rank, given: range(rank - len(given["normalized_shape"]), rank), "native_layer_norm")
_declare(_last(0), "log_sigmoid_backward log_sigmoid_forward hardswish hardswish_backward mish_backward")
for _rank in 1, 2, 3:
    _declare(
        _last(_rank),
        """
        _adaptive_avg_pool# _adaptive_avg_pool#_backward adaptive_max_pool# adaptive_max_pool#_backward avg_pool#
        avg_pool#_backward max_pool#_with_indices max_pool#_with_indices_backward upsample_nearest#
        _upsample_nearest_exact#
        """.replace("#", f"{_rank}d"),
    )
_declare(_last(1), "multinomial upsample_linear1d")
_declare(_last(2), "bmm upsample_bilinear2d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa")
_declare(_last(2), "cholesky linalg_cholesky_ex linalg_inv_ex")
_declare(_last(3), "upsample_trilinear3d")
