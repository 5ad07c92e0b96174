data_format_dim_map:
  doc: >
    Maps each axis number of `dst_format`, taken modulo 4, to the position of the same axis in `src_format`. The formats
    are 'NHWC' and 'NCHW'.
  differences: This is what MindSpore computes. Its description, and TensorFlow's op, map the other way.
  args:
    x:
      dtype: tensor
    src_format:
      dtype: str
      default: "'NHWC'"
    dst_format:
      dtype: str
      default: "'NCHW'"
  returns:
    output:
      dtype: tensor
  non-differentiable: True
