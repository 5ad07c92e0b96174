max:
  public: max
  doc: Finds the largest element.
  differences: >
    As in torch, any NaN makes the result NaN, bool is accepted and an empty input is refused. MindSpore sees only a
    leading NaN, and has no bool kernel.
  aten: aten::max
  args:
    input:
      dtype: tensor
  returns:
    output:
      dtype: tensor
