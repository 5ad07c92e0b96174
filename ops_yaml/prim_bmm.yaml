prim_bmm:
  doc: A primitive. Multiplies matrices of shapes (b, m, k) and (b, k, n).
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
