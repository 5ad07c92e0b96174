prim_log1p:
  doc: A primitive. Computes `log(1 + x)`, accurately near 0.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
