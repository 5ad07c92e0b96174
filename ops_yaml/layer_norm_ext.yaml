layer_norm_ext:
  public: layer_norm
  doc: >
    Normalises over the last axes, which must have `normalized_shape`. Also returns the mean and the reciprocal standard
    deviation, with those axes kept as 1; they carry no gradient.
  differences: >
    MindSpore cannot run it on the CPU. A single int is accepted for `normalized_shape`, which `F.layer_norm` refuses.
  aten: aten::native_layer_norm
  args:
    input:
      dtype: tensor
    normalized_shape:
      dtype: tuple[int]
      type_cast: int, list[int]
    weight:
      dtype: tensor
      default: None
    bias:
      dtype: tensor
      default: None
    eps:
      dtype: float
      default: 1e-5
  returns:
    output:
      dtype: tensor
    mean:
      dtype: tensor
    rstd:
      dtype: tensor
