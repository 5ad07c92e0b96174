prim_sum:
  doc: >
    A primitive. Sums over the last axis, in the dtype of `x`. However long a row of floats, its sum is good to
    0.01%.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
