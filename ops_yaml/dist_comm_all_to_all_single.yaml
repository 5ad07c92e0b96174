dist_comm_all_to_all_single:
  doc: As DistCommAllToAll, on the rows of two tensors. Empty split sizes mean equal parts.
  differences: It takes torch's arguments. MindSpore's DistCommAllToAllVSingle takes numbers of elements.
  args:
    other:
      dtype: tensor
    input:
      dtype: tensor
    output_split_sizes:
      dtype: tuple[int]
      type_cast: list[int]
    input_split_sizes:
      dtype: tuple[int]
      type_cast: list[int]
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
