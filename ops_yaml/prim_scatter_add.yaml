prim_scatter_add:
  doc: A primitive. Adds `x[..., i]` to `out[..., index[..., i]]`. Every index is in range, and every repeat counts.
  args:
    out:
      dtype: tensor
    index:
      dtype: tensor
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
      inplace: out
  non-differentiable: true
