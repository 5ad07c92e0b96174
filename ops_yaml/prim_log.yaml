prim_log:
  doc: A primitive. Computes the natural logarithm.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
