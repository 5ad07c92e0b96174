empty_like:
  public: empty_like
  doc: >
    Allocates a tensor with the shape and memory format of `input`, in another dtype or on another device if asked,
    without initialising it.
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
