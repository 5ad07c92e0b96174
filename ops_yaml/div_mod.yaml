div_mod:
  public: div
  doc: Divides elementwise, with broadcasting and type promotion. `rounding_mode` may be 'trunc' or 'floor'.
  differences: >
    Integer division by zero raises, and the modes 'round' and 'ceil' are refused, as in torch. MindSpore gives the
    smallest integer, and reads 'ceil' as no rounding. The smallest integer over -1 wraps around, where torch's
    'trunc' crashes.
  aten: aten::div.Tensor(input, other), aten::div.Tensor_mode(...)
  args:
    input:
      dtype: tensor
      type_cast: number
    other:
      dtype: tensor
      type_cast: number
    rounding_mode:
      dtype: int
      default: None
      arg_handler: str_to_enum
  returns:
    output:
      dtype: tensor
  args_signature:
    dtype_group: (input, other)
