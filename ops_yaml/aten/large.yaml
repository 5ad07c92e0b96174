# pyboost's own kernels, which serve tensors of any size. That of `mul.Tensor` is named in pointwise.yaml.

constant_pad_nd: [padded, empty.memory_format, fill_.Scalar, narrow, slice.Tensor, copy_]
repeat: [repeated, empty.memory_format, expand, alias, unfold, copy_]
