dist_comm_irecv:
  doc: Fills a tensor with the next message from the rank `src` of the group that has this tag.
  differences: >
    A checked group refuses a message of another dtype or shape, which torch would reinterpret.
  args:
    input:
      dtype: tensor
    tag:
      dtype: int
    src:
      dtype: int
      default: None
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
