empty:
  public: empty
  doc: >
    Allocates a tensor without initialising it; by default, in torch's default dtype on the CPU. `dtype` and `device`
    may be torch's objects, their names, or MindSpore's ids.
  differences: With no device it is on the CPU, whatever torch's default device is. Negative sizes are refused.
  args:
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
    pin_memory:
      dtype: bool
      default: False
  returns:
    output:
      dtype: tensor
  non-differentiable: True
