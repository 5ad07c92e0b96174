cast:
  doc: Converts to another dtype, as `Tensor.to` does. A tensor that already has it is returned as it is.
  aten: aten::to.dtype unshared, aten::_to_copy(...)
  args:
    x:
      dtype: tensor
    dst_type:
      dtype: TypeId
      arg_handler: dtype_to_type_id
  returns:
    output:
      dtype: tensor
