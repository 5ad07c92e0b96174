"""The ops that are left to torch's own rules.

An op is listed only if its rule agrees with the CPU on extreme values, needs no float64 and no quadratic memory, rounds
no quotient, and keeps every check of values. So a rule that a later torch adds is not used until it has been tried.
"""

from ...dispatcher.decompose.decomposition import FROM_TORCH

_ACTIVATIONS = """
    _log_softmax_backward_data _prelu_kernel _prelu_kernel_backward _softmax_backward_data elu
    elu_backward gelu gelu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish
    hardswish_backward hardtanh hardtanh_backward leaky_relu leaky_relu_backward log_sigmoid_backward
    log_sigmoid_forward logit mish mish_backward native_dropout_backward sigmoid_backward silu silu_backward softplus
    softplus_backward softshrink tanh_backward threshold
"""
_LOSSES = """
    binary_cross_entropy_backward huber_loss_backward mse_loss nll_loss2d_forward
    nll_loss_forward
"""
_NORMS = """
    batch_norm_backward native_batch_norm_backward native_layer_norm_backward renorm
"""
_MATHEMATICS = """
    _addmm_activation addr count_nonzero frac heaviside isin isneginf isposinf lcm linalg_cross logaddexp logaddexp2
    logical_not nan_to_num sinc special_entr special_xlog1py trace xlogy
"""
_LAYOUTS = """
    channel_shuffle im2col max_unpool2d max_unpool3d narrow_copy pixel_shuffle pixel_unshuffle
    tril_indices triu_indices unfold_backward
"""

FROM_TORCH.update(f"aten::{name}" for name in (_ACTIVATIONS + _LOSSES + _NORMS + _MATHEMATICS + _LAYOUTS).split())
