pixel_shuffle:
  public: pixel_shuffle
  doc: >
    Moves channels into space: (..., C * r * r, H, W) becomes (..., C, H * r, W * r) for the factor r.
  aten: aten::pixel_shuffle
  args:
    input:
      dtype: tensor
    upscale_factor:
      dtype: int
  returns:
    output:
      dtype: tensor
