dist_comm_reduce:
  doc: Reduces a tensor across the group, into that of the rank `dst`. `op_type` is as for DistCommAllReduce.
  differences: The other ranks keep their values, where torch's gloo leaves partial results.
  args:
    input:
      dtype: tensor
    op_type:
      dtype: str
    dst:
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
