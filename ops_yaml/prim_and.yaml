prim_and:
  doc: A primitive. Computes the bitwise and.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
