prim_cumsum:
  doc: A primitive. Computes the running sum along the last axis, in the dtype of `x`.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
