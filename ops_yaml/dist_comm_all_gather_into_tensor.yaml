dist_comm_all_gather_into_tensor:
  doc: Fills `other` on every rank with every rank's tensor, in the order of the ranks.
  differences: Every dtype works, and `other` may have any shape with the right number of elements.
  args:
    other:
      dtype: tensor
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
      dtype: tensor
      inplace: other
  dispatch:
    is_comm_op: True
  non-differentiable: True
