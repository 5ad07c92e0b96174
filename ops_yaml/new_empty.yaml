new_empty:
  public: new_empty
  doc: Allocates a tensor without initialising it, by default in the input's dtype and on its device.
  differences: Negative sizes are refused. With no device, MindSpore 2.7 allocates on Ascend.
  aten: aten::new_empty(input, size, dtype) unshared
  args:
    input:
      dtype: tensor
    size:
      dtype: tuple[int]
      type_cast: int, list[int]
    dtype:
      dtype: TypeId
      default: None
      arg_handler: dtype_to_type_id
    device:
      dtype: Device
      default: None
  returns:
    output:
      dtype: tensor
  non-differentiable: True
