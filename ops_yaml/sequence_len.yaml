sequence_len:
  doc: Counts the items of a tuple or list. The result is a Python int, which `infer` describes as a 0-d int64.
  args:
    sequence:
      dtype: tuple
      type_cast: list
  returns:
    output:
      dtype: int
  non-differentiable: True
