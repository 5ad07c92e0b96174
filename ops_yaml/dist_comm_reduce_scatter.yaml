dist_comm_reduce_scatter:
  doc: Reduces each item of `input_list` across the group, into `other` on the rank with its index.
  differences: It reduces as DistCommAllReduce does.
  args:
    other:
      dtype: tensor
    input_list:
      dtype: tuple[tensor]
      type_cast: list[tensor]
    rank_size:
      dtype: int
    op_type:
      dtype: str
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
