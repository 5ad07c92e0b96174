masked_select:
  public: masked_select
  doc: Lists the elements of `input` at which the bool `mask` is true. The two broadcast together.
  aten: aten::masked_select
  args:
    input:
      dtype: tensor
    mask:
      dtype: tensor
  returns:
    output:
      dtype: tensor
