group_norm:
  public: group_norm
  doc: >
    Normalises each sample over groups of channels (axis 1). Also returns each group's mean and reciprocal standard
    deviation, of shape (N, groups), which carry no gradient.
  differences: >
    Weight and bias may be absent and the rank may exceed 8, unlike in MindSpore. A group of one element is accepted,
    which `F.group_norm` refuses in a batch of one.
  args:
    input:
      dtype: tensor
    num_groups:
      dtype: int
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
