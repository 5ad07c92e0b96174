unique_consecutive:
  public: unique_consecutive
  doc: >
    Keeps the first of each run of equal elements, or of equal slices along `dim`. Also returns the run of each element,
    and the length of each run.
  differences: >
    An output that was not asked for is a 0-d int64 zero; MindSpore leaves it uninitialised, and `pb.unique_consecutive`
    leaves it out. Each NaN is a run of its own, as in torch.
  args:
    input:
      dtype: tensor
    return_inverse:
      dtype: bool
      default: False
      prim_init: True
    return_counts:
      dtype: bool
      default: False
      prim_init: True
    dim:
      dtype: int
      default: None
      prim_init: True
  returns:
    output:
      dtype: tensor
    inverse_indices:
      dtype: tensor
    counts:
      dtype: tensor
  non-differentiable: True
