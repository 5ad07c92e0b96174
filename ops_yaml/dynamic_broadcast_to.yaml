dynamic_broadcast_to:
  doc: Broadcasts to a shape, which may be held in a 1-d int32 or int64 tensor. The result is a copy.
  differences: As in `torch.broadcast_to`, -1 keeps an extent and 1 may become 0; MindSpore's CPU kernel refuses both.
  args:
    x:
      dtype: tensor
    shape:
      dtype: tuple[int]
      type_cast: list[int], tensor
  returns:
    output:
      dtype: tensor
