prim_erfc:
  doc: A primitive. Computes `1 - erf(x)`, accurately for large `x`.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
