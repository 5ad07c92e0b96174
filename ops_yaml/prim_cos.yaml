prim_cos:
  doc: A primitive. Computes the cosine.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
