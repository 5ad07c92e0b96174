prim_erf:
  doc: A primitive. Computes the error function.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
