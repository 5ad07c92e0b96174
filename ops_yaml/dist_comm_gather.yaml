dist_comm_gather:
  doc: Fills `gather_list` on the rank `dst` with every rank's tensor. Other ranks' lists are ignored.
  differences: Every dtype works. The output is the list, where MindSpore returns a placeholder.
  args:
    input:
      dtype: tensor
    gather_list:
      dtype: tuple[tensor]
      type_cast: list[tensor]
    rank_size:
      dtype: int
    dst:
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
      dtype: tuple[tensor]
      inplace: gather_list
  dispatch:
    is_comm_op: True
  non-differentiable: True
