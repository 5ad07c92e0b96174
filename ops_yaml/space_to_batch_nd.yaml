space_to_batch_nd:
  doc: >
    Pads the last `len(block_shape)` axes with zeros, cuts them into blocks, and stacks the positions within a block
    along the batch axis. An int `b` means `(b, b)`.
  differences: The blocks apply to the last axes, as in MindSpore; TensorFlow takes those after the batch.
  args:
    x:
      dtype: tensor
    block_shape:
      dtype: tuple[int]
      arg_handler: to_pair
    paddings:
      dtype: tuple[tuple[int]]
  returns:
    output:
      dtype: tensor
  class:
    name: SpaceToBatchND
