prim_sub:
  doc: A primitive. Subtracts. Integers wrap.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
