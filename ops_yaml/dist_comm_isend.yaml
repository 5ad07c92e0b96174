dist_comm_isend:
  doc: Sends a tensor to the rank `dst` of the group. The output is the input.
  differences: >
    Any strides and any dtype may be sent. In a checked group a send of up to 64 KiB ends at once, where
    torch's waits for the receive.
  args:
    input:
      dtype: tensor
    dst:
      dtype: int
    group:
      dtype: str
    tag:
      dtype: int
    async_op:
      dtype: bool
      default: True
  returns:
    output:
      dtype: tensor
  dispatch:
    is_comm_op: True
  non-differentiable: True
