prim_uniform:
  doc: >
    A primitive. Fills a vector with the outputs of SplitMix64 from `seed`: the top 24 bits of each, divided by `2 **
    24`, and rounded if the vector has 16-bit floats.
  args:
    out:
      dtype: tensor
    seed:
      dtype: int
  returns:
    output:
      dtype: tensor
      inplace: out
  non-differentiable: true
