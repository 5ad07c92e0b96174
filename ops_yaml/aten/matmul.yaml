# Products of matrices.

mm: mm
bmm: "is_short_product(self, mat2) ? at::cpu::bmm(self, mat2) : Tensor()"
addmm: [addmm, expand, as_strided, copy_]
