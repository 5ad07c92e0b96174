inplace_copy:
  public: copy_
  doc: Overwrites `input` with `src`, cast to its dtype and broadcast to its shape.
  differences: The op needs both tensors on one device; `pb.copy_` moves `src` first.
  aten: aten::copy_ unshared
  args:
    input:
      dtype: tensor
    src:
      dtype: tensor
    non_blocking:
      dtype: bool
      default: False
  returns:
    output:
      dtype: tensor
      inplace: input
