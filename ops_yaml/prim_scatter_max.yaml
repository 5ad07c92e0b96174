prim_scatter_max:
  doc: A primitive. Raises `out[..., index[..., i]]` to at least `x[..., i]`, keeping NaN. Every index is in range.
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
