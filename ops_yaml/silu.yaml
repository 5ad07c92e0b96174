silu:
  public: silu
  doc: Computes `input * sigmoid(input)`.
  args:
    input:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  class:
    name: SiLU
