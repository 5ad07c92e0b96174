# Products of matrices.

mm: "is_short_product(self, mat2) ? at::cpu::mm(self, mat2) : Tensor()"
bmm: "is_short_product(self, mat2) ? at::cpu::bmm(self, mat2) : Tensor()"
addmm: "is_short_product(mat1, mat2) ? at::cpu::addmm(self, mat1, mat2, beta, alpha) : Tensor()"
