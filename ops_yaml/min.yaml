min:
  public: min
  doc: Finds the smallest element.
  differences: >
    As in torch, any NaN makes the result NaN, bool is accepted and an empty input is refused. MindSpore sees only a
    leading NaN, and has no bool kernel.
  aten: aten::min
  args:
    input:
      dtype: tensor
  returns:
    output:
      dtype: tensor
