space_to_batch:
  doc: Works as SpaceToBatchND on an NCHW tensor, with square blocks of side 2 or more.
  differences: MindSpore has no CPU kernel.
  args:
    x:
      dtype: tensor
    block_size:
      dtype: int
    paddings:
      dtype: tuple[tuple[int]]
  returns:
    output:
      dtype: tensor
