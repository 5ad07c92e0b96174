dist_comm_barrier:
  doc: >
    Waits until every rank of the group has called it, for `timeout` seconds or, if that is 0, for the group's
    timeout. The output is an empty placeholder.
  differences: A rank that never arrives is named, on every other rank; torch only times out.
  args:
    group:
      dtype: str
    async_op:
      dtype: bool
      default: True
    timeout:
      dtype: float
      default: 0.0
  returns:
    output:
      dtype: tensor
  dispatch:
    is_comm_op: True
  non-differentiable: True
