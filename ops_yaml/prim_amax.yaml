prim_amax:
  doc: A primitive. Takes the largest along the last axis, or NaN if there is one.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
