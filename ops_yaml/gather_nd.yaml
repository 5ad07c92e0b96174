gather_nd:
  doc: >
    Reads `x` at each position listed along the last axis of `indices`. A position shorter than the rank selects a
    slice. With `negative_index_support`, a negative index counts from the end.
  args:
    x:
      dtype: tensor
    indices:
      dtype: tensor
    negative_index_support:
      dtype: bool
      default: False
  returns:
    output:
      dtype: tensor
