dist_comm_all_gather:
  doc: Fills `gather_list` on every rank with every rank's tensor.
  differences: Every dtype works. The output is the list, where MindSpore returns a placeholder.
  args:
    gather_list:
      dtype: tuple[tensor]
      type_cast: list[tensor]
    input:
      dtype: tensor
    rank_size:
      dtype: int
    group:
      dtype: str
    async_op:
      dtype: bool
      default: True
  returns:
    output:
      dtype: tuple[tensor]
      inplace: gather_list
  dispatch:
    is_comm_op: True
  non-differentiable: True
