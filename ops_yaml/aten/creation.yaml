# New tensors, and filling.

fill_.Scalar: fill_with
zero_: ["fill_with(self, 0)", fill_.Scalar]
empty.memory_format: "memory_format ? Tensor() : empty(size, {dtype, layout, device, pin_memory})"
zeros: ["filled(empty(size, {dtype, layout, device, pin_memory}), 0)", empty.memory_format, zero_, fill_.Scalar]
ones: ["filled(empty(size, {dtype, layout, device, pin_memory}), 1)", empty.memory_format, fill_.Scalar]
full: ["dtype ? filled(empty(size, {dtype, layout, device, pin_memory}), fill_value) : Tensor()", empty.memory_format, fill_.Scalar]
scalar_tensor: "filled(empty({}, {dtype, layout, device, pin_memory}), s)"
new_empty: ["empty(size, {dtype, layout, device, pin_memory}, self.scalar_type())", empty.memory_format]
new_zeros: ["filled(new_empty::kernel(self, size, dtype, layout, device, pin_memory), 0)", new_empty, empty.memory_format, zero_, fill_.Scalar]
new_ones: ["filled(new_empty::kernel(self, size, dtype, layout, device, pin_memory), 1)", new_empty, empty.memory_format, fill_.Scalar]
empty_like: ["pyboost::empty_like(self, {dtype, layout, device, pin_memory}, memory_format)", empty_strided, empty.memory_format]
zeros_like: ["filled(pyboost::empty_like(self, {dtype, layout, device, pin_memory}, memory_format), 0)", empty_like, empty_strided, zero_, fill_.Scalar]
ones_like: ["filled(pyboost::empty_like(self, {dtype, layout, device, pin_memory}, memory_format), 1)", empty_like, empty_strided, fill_.Scalar]
full_like: ["filled(pyboost::empty_like(self, {dtype, layout, device, pin_memory}, memory_format), fill_value)", empty_like, empty_strided, fill_.Scalar]
