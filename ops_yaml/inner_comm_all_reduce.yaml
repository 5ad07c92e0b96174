inner_comm_all_reduce:
  doc: Reduces a tensor across the group into a new tensor. `op_type` is as for DistCommAllReduce.
  differences: >
    torch only reduces in place. Unlike MindSpore's op it has no gradient, so it refuses an input that needs
    one.
  args:
    input:
      dtype: tensor
    op_type:
      dtype: str
    group:
      dtype: str
  returns:
    output:
      dtype: tensor
  dispatch:
    is_comm_op: True
  non-differentiable: True
