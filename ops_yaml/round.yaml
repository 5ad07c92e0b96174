round:
  public: round
  doc: Rounds to `decimals` places, which may be negative. A tie goes to the even neighbour.
  differences: >
    MindSpore's CPU kernel takes only 0 decimals. Integers are accepted with an explicit `decimals=0`, which torch
    refuses.
  aten: aten::round(input), aten::round.decimals
  args:
    input:
      dtype: tensor
    decimals:
      dtype: int
      default: 0
  returns:
    output:
      dtype: tensor
