dist_comm_reduce_scatter_tensor:
  doc: Reduces a tensor across the group, and fills `other` with this rank's equal part of the result.
  differences: >
    It reduces as DistCommAllReduce does, and `input` may have any shape with the right number of elements.
  args:
    other:
      dtype: tensor
    input:
      dtype: tensor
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
