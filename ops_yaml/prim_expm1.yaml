prim_expm1:
  doc: A primitive. Computes `e ** x - 1`, accurately near 0.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
