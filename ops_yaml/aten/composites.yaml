# Ops that torch makes of other ops, and those ops keep the history. These are their commonest cases.

linear: [linear, matmul]
matmul: "self.dim() == 2 && other.dim() == 2 ? mm::call(self, other) : Tensor()"
reshape: "self.is_contiguous() ? view::call(self, shape) : Tensor()"
view_as: view::call(self, other.sym_sizes())
expand_as: expand::call(self, other.sym_sizes(), false)
square: pow_Tensor_Scalar::call(self, 2)
softmax.int: "dtype ? Tensor() : _softmax::call(self, dim, false)"
log_softmax.int: "dtype ? Tensor() : _log_softmax::call(self, dim, false)"
__and__.Tensor: bitwise_and_Tensor::call(self, other)
__or__.Tensor: bitwise_or_Tensor::call(self, other)
