batch_to_space:
  doc: Works as BatchToSpaceND on an NCHW tensor, with square blocks of side 2 or more.
  differences: MindSpore has no CPU kernel.
  args:
    x:
      dtype: tensor
    block_size:
      dtype: int
    crops:
      dtype: tuple[tuple[int]]
  returns:
    output:
      dtype: tensor
