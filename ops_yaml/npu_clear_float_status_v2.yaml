npu_clear_float_status_v2:
  doc: >
    Clears the float status register of npusim, and returns eight int32 zeros. `addr` is any eight int32 on the device,
    and is not read.
  args:
    addr:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  class:
    name: NPUClearFloatStatusV2
  non-differentiable: True
