mean_ext:
  public: mean
  doc: >
    Averages over the axes `dim`; over all if it is absent or empty. With `dtype`, the input is cast first; integers
    need a floating one.
  differences: >
    As in torch, an integer result is refused and the mean of nothing is NaN. MindSpore truncates the one and leaves the
    other uninitialised.
  aten: aten::mean.dim
  args:
    input:
      dtype: tensor
    dim:
      dtype: tuple[int]
      type_cast: int, list[int]
      default: None
    keepdim:
      dtype: bool
      default: False
    dtype:
      dtype: TypeId
      default: None
      arg_handler: dtype_to_type_id
  returns:
    output:
      dtype: tensor
