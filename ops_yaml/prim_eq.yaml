prim_eq:
  doc: A primitive. Computes `x == y`, as bool.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
