trans_data:
  doc: >
    Copies a tensor into another layout. `shape` is that of the result, and is needed to leave a blocked layout, whose
    padding hides it.
  differences: >
    The formats and the shape are arguments, where MindSpore keeps them with each tensor. `groups` must be 1.
    FRACTAL_Z_3D, FRACTAL_ZN_LSTM and DHWCN are left out, and so are NDHWC to NC1HWC0 and changes of dtype.
  args:
    src:
      dtype: tensor
    src_format:
      dtype: str
    dst_format:
      dtype: str
    shape:
      dtype: tuple[int]
      type_cast: list[int]
      default: None
    groups:
      dtype: int
      default: 1
  returns:
    output:
      dtype: tensor
