identity:
  public: clone
  doc: Copies a tensor.
  differences: >
    The result never shares memory with the input: this is `torch.clone`, not `nn.Identity`.
  aten: aten::clone unshared
  args:
    input_x:
      dtype: tensor
  returns:
    output:
      dtype: tensor
