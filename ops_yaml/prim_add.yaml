prim_add:
  doc: A primitive. Adds. Integers wrap.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
