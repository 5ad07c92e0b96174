prod_ext:
  public: prod
  doc: >
    Multiplies along the axis `dim`, or over all axes. Integers and bool widen to int64 unless `dtype` is given.
    `keepdim` needs a `dim`.
  differences: The product of nothing is 1, where MindSpore leaves it uninitialised.
  aten: aten::prod(input, dtype), aten::prod.dim_int
  args:
    input:
      dtype: tensor
    dim:
      dtype: int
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
