prim_iota:
  doc: A primitive. Fills a vector with 0, 1, 2 and so on.
  args:
    out:
      dtype: tensor
  returns:
    output:
      dtype: tensor
      inplace: out
  non-differentiable: true
