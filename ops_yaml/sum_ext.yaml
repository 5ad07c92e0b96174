sum_ext:
  public: sum
  doc: >
    Sums over the axes `dim`; over all if it is absent or empty. Integers and bool widen to int64 unless `dtype` is
    given.
  aten: aten::sum.dim_IntList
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
