pad:
  public: pad
  doc: >
    Pads `input` with `value`. `paddings` has one (before, after) pair per axis, first axis first, and a negative amount
    crops. So `[(0, 0), (1, 2)]` adds one column on the left of a matrix and two on the right.
  differences: >
    torch's `F.pad` takes a flat list, last axis first, and rounds the value through a double; here it is exact.
    MindSpore's op only fills with 0 and cannot crop. A 0-d input is refused, as in CANN.
  aten: aten::constant_pad_nd(...)
  args:
    input:
      dtype: tensor
    paddings:
      dtype: tuple[tuple[int]]
      type_cast: tuple[int], tensor
    value:
      dtype: number
      default: 0
  returns:
    output:
      dtype: tensor
