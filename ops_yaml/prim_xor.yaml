prim_xor:
  doc: A primitive. Computes the bitwise exclusive or.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
