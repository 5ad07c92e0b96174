pow_scalar_tensor:
  public: pow
  doc: Raises a number to the power of each element.
  differences: The number keeps its 64 bits, where MindSpore rounds it to float32.
  aten: aten::pow.Scalar
  args:
    input:
      dtype: number
    exponent:
      dtype: tensor
  returns:
    output:
      dtype: tensor
