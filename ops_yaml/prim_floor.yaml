prim_floor:
  doc: A primitive. Rounds down.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
