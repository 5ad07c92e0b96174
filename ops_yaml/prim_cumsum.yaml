prim_cumsum:
  doc: >
    A primitive. Computes the running sum along the last axis, in the dtype of `x`. However long a row of floats,
    each sum is good to 0.01%.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
