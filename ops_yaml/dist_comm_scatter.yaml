dist_comm_scatter:
  doc: >
    Fills each rank's tensor with its item of the `scatter_list` of the rank `src`. Other ranks' lists are
    ignored.
  differences: Every dtype works, and so do strided tensors, which torch's gloo gets wrong.
  args:
    other:
      dtype: tensor
    scatter_list:
      dtype: tuple[tensor]
      type_cast: list[tensor]
    rank_size:
      dtype: int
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
      inplace: other
  dispatch:
    is_comm_op: True
  non-differentiable: True
