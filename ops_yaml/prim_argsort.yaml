prim_argsort:
  doc: A primitive. Gives the int64 positions that sort the last axis upwards, with ties in order and NaN last.
  args:
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
