prim_where:
  doc: A primitive. Takes `x` where the bool `condition` holds, and `y` elsewhere.
  args:
    condition:
      dtype: tensor
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
