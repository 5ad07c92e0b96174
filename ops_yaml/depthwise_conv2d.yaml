depthwise_conv2d:
  doc: >
    Correlates each channel of an NCHW tensor with its own window of a (1, C, kh, kw) filter. `pad_list` is (top,
    bottom, left, right). `stride` and `dilation` may be an int, a pair, or four ints of which the last two count.
  differences: MindSpore has no CPU kernel. Its `format` and its quantisation offsets are left out.
  args:
    x:
      dtype: tensor
    filter:
      dtype: tensor
    bias:
      dtype: tensor
      default: None
    stride:
      dtype: tuple[int]
      default: 1
      arg_handler: to_strides
    dilation:
      dtype: tuple[int]
      default: 1
      arg_handler: to_dilations
    pad_list:
      dtype: tuple[int]
      default: (0, 0, 0, 0)
  returns:
    output:
      dtype: tensor
  class:
    name: DepthwiseConv2D
