prim_bmm:
  doc: >
    A primitive. Multiplies matrices of shapes (b, m, k) and (b, k, n). The products of 16-bit floats are added in
    float32, and rounded once.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
