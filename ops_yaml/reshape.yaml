reshape:
  public: reshape
  doc: Gives `input` another shape, as a view where its strides allow. One extent may be -1, for the rest.
  differences: An empty tensor cannot take a shape that has both 0 and -1, as in torch; MindSpore reads that -1 as 0.
  args:
    input:
      dtype: tensor
    shape:
      dtype: tuple[int]
      type_cast: int, list[int], tensor
  returns:
    output:
      dtype: tensor
  view: True
