silu_grad:
  doc: Computes the gradient of SiLU at `x`, which is `dout * s * (1 + x * (1 - s))` for `s = sigmoid(x)`.
  differences: As in torch, the operands broadcast and promote, and complex results follow the formula too.
  aten: aten::silu_backward unshared
  args:
    dout:
      dtype: tensor
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  class:
    name: SiLUGrad
