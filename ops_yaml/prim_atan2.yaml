prim_atan2:
  doc: A primitive. Computes the angle of the point (`y`, `x`), as C's `atan2(x, y)` does.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
