matmul_ext:
  public: matmul
  doc: Multiplies matrices, vectors, or batches of matrices that broadcast, as `torch.matmul` does.
  differences: An inner extent of 0 gives zeros, where MindSpore leaves the result uninitialised.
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
