prim_fmod:
  doc: A primitive. Computes the remainder that has the sign of `x`. An integer divisor is never 0.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
