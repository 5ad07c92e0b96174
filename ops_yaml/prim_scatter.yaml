prim_scatter:
  doc: >
    A primitive. Stores `x[..., i]` in `out[..., index[..., i]]`. Every index is in range; of repeats, any one wins.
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
