dist_comm_all_reduce:
  doc: Reduces a tensor across the group in place, by sum, prod, min, max, avg, band, bor or bxor.
  differences: >
    The sum of bools is their logical or. A checked group averages 16-bit floats in float32. MindSpore's CPU
    op only sums.
  args:
    input:
      dtype: tensor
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
      inplace: input
  dispatch:
    is_comm_op: True
  non-differentiable: True
