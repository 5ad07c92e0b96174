prim_exp:
  doc: A primitive. Computes `e ** x`.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
