new_ones:
  public: new_ones
  doc: Makes a tensor of ones on the input's device, by default in its dtype.
  aten: aten::new_ones unshared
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
  returns:
    output:
      dtype: tensor
  non-differentiable: True
