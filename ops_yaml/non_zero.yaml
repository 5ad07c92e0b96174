non_zero:
  public: nonzero
  doc: Lists the positions of the elements that are not zero, as int64 of shape (count, rank).
  differences: A 0-d input is accepted, as in torch.
  aten: aten::nonzero
  args:
    input:
      dtype: tensor
  returns:
    output:
      dtype: tensor
  non-differentiable: True
