# Copying, converting and joining.

copy_: copy_into(self, src)
clone: ["copy_of(self, {}, memory_format)", empty_like, empty_strided, empty.memory_format, copy_]
_to_copy: ["copy_of(self, {dtype, layout, device, pin_memory}, memory_format)", empty_strided, empty.memory_format, copy_]
cat: ["joined(tensors, dim, false)", narrow, slice.Tensor]
stack: ["joined(tensors, dim, true)", cat, unsqueeze, view]
