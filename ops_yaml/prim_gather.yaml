prim_gather:
  doc: A primitive. Takes `x[..., index[..., i]]` for each `i`. Every index is in range.
  args:
    x:
      dtype: tensor
    index:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
