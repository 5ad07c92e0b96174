prim_copy:
  doc: A primitive. Copies between two tensors of one shape that share no memory, and casts as torch does.
  args:
    out:
      dtype: tensor
    x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
      inplace: out
  non-differentiable: true
