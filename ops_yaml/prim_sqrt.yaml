prim_sqrt:
  doc: A primitive. Computes the square root.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
