prim_sum:
  doc: A primitive. Sums over the last axis, in the dtype of `x`.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
