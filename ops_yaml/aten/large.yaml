# pyboost's own kernels, which serve tensors of any size.

mul.Tensor: exact_product  # pointwise.yaml gives small tensors torch's kernel.
constant_pad_nd: [padded, empty.memory_format, fill_.Scalar, narrow, slice.Tensor, copy_]
repeat: [repeated, empty.memory_format, expand, alias, unfold, copy_]
