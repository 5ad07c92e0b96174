matmul_ext:
  public: matmul
  doc: Multiplies matrices, vectors, or batches of matrices that broadcast, as `torch.matmul` does.
  differences: An inner extent of 0 gives zeros, where MindSpore leaves the result uninitialised.
  aten: aten::matmul unshared, aten::mm(...), aten::bmm(...), aten::mv(...), aten::dot(...)
  args:
    input:
      dtype: tensor
    other:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  class:
    name: MatMulExt
