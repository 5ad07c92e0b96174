prim_div:
  doc: >
    A primitive. Divides. A float quotient is good to 2.5 units in the last place. An integer quotient is rounded
    towards zero, and its divisor is never 0.
  args:
    x:
      dtype: tensor
    y:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: true
