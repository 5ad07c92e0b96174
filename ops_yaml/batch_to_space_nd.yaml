batch_to_space_nd:
  doc: Undoes SpaceToBatchND, then crops each blocked axis by a (before, after) pair. The crops must leave something.
  args:
    x:
      dtype: tensor
    block_shape:
      dtype: tuple[int]
      arg_handler: to_pair
    crops:
      dtype: tuple[tuple[int]]
  returns:
    output:
      dtype: tensor
  class:
    name: BatchToSpaceND
