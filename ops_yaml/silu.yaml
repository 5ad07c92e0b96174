silu:
  public: silu
  doc: Computes `input * sigmoid(input)`.
  aten: aten::silu
  args:
    input:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  class:
    name: SiLU
