dist_comm_broadcast:
  doc: Copies the tensor of the rank `src` into that of every other rank. `rank_id` is the caller's rank.
  differences: Strided tensors work; torch's gloo ignores the strides.
  args:
    input:
      dtype: tensor
    src:
      dtype: int
    rank_id:
      dtype: int
    group:
      dtype: str
    async_op:
      dtype: bool
      default: True
  returns:
    output:
      dtype: tensor
      inplace: input
  dispatch:
    is_comm_op: True
  non-differentiable: True
