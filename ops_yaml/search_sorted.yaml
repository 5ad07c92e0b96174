search_sorted:
  public: searchsorted
  doc: >
    Finds where each value would be inserted along the last axis of a sorted sequence: before equal elements, or after
    them if `right`. `sorter` holds the indices that sort an unsorted sequence.
  differences: >
    `dtype`, int32 or int64, stands for torch's `out_int32`. A sorter, float16, mixed dtypes and a number for `values`
    work as in torch; MindSpore's CPU kernel has none of them.
  aten: aten::searchsorted.Tensor(sorted_sequence, values) unshared
  args:
    sorted_sequence:
      dtype: tensor
    values:
      dtype: tensor
      type_cast: number
    sorter:
      dtype: tensor
      default: None
    dtype:
      dtype: TypeId
      default: mstype.int64
      arg_handler: dtype_to_type_id
      prim_init: True
    right:
      dtype: bool
      default: False
      prim_init: True
  returns:
    output:
      dtype: tensor
  non-differentiable: True
