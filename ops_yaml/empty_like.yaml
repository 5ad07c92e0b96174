empty_like:
  doc: Allocates a tensor with the input's shape and memory format, without initialising it.
  differences: With no device it is on the input's, as in torch.
  args:
    input:
      dtype: tensor
    dtype:
      dtype: TypeId
      default: None
      arg_handler: dtype_to_type_id
    device:
      dtype: Device
      default: None
    pin_memory:
      dtype: bool
      default: False
  returns:
    output:
      dtype: tensor
  non-differentiable: True
