tile:
  public: tile
  doc: Repeats `input` `dims[i]` times along axis i. The shorter of its shape and `dims` is left-padded with ones.
  differences: A single int is accepted for `dims`, which torch refuses.
  aten: aten::repeat(...)
  args:
    input:
      dtype: tensor
    dims:
      dtype: tuple[int]
      type_cast: int, list[int], tensor
  returns:
    output:
      dtype: tensor
