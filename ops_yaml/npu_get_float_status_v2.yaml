npu_get_float_status_v2:
  doc: >
    Reads the float status register of npusim, as eight int32. They are all zero unless an op has computed an
    infinity or a NaN since the last clear. `addr` is any eight int32 on the device, and is not read.
  args:
    addr:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  class:
    name: NPUGetFloatStatusV2
  non-differentiable: True
