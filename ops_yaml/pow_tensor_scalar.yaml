pow_tensor_scalar:
  public: pow
  doc: Raises each element to the power of a number.
  differences: The number keeps its 64 bits and complex input is accepted, unlike in MindSpore.
  aten: aten::pow.Tensor_Scalar
  args:
    input:
      dtype: tensor
    exponent:
      dtype: number
  returns:
    output:
      dtype: tensor
