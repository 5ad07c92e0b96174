mul:
  public: mul
  doc: Multiplies elementwise, with broadcasting and torch's type promotion. Either side may be a number.
  differences: >
    A Python number gives the same result on either side, where torch first rounds a left-hand one to a 16-bit float.
  aten: aten::mul.Tensor(...)
  args:
    input:
      dtype: tensor
      type_cast: number
    other:
      dtype: tensor
      type_cast: number
  args_signature:
    dtype_group: (input, other)
  returns:
    output:
      dtype: tensor
