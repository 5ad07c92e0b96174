prim_mul:
  doc: A primitive. Multiplies. Integers wrap.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
