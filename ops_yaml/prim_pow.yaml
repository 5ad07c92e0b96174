prim_pow:
  doc: A primitive. Computes `x ** y`, as C's `pow` does.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
