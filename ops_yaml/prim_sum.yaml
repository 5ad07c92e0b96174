prim_sum:
  doc: >
    A primitive. Sums over the last axis, in the dtype of `x`. However long a row of floats, its sum is good to
    0.01%. 16-bit floats are added in float32, and rounded once.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
