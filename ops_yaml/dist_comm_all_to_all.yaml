dist_comm_all_to_all:
  doc: Sends each rank its item of `input_list`, and fills `output_list` with what each rank sends.
  differences: >
    It takes torch's arguments. MindSpore's DistCommAllToAllV takes numbers of elements, from which no shape
    could be checked.
  args:
    output_list:
      dtype: tuple[tensor]
      type_cast: list[tensor]
    input_list:
      dtype: tuple[tensor]
      type_cast: list[tensor]
    group:
      dtype: str
    async_op:
      dtype: bool
      default: True
  returns:
    output:
      dtype: tuple[tensor]
      inplace: output_list
  dispatch:
    is_comm_op: True
  non-differentiable: True
