prim_maximum:
  doc: A primitive. Takes the larger of each pair, or NaN if either is NaN.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
