prim_tanh:
  doc: A primitive. Computes the hyperbolic tangent.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
