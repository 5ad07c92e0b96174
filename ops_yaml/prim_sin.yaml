prim_sin:
  doc: A primitive. Computes the sine.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
