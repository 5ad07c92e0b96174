dynamic_atomic_addr_clean:
  doc: >
    Zeroes the buffers that a kernel will add into. With `automic_add_mem_size`, it zeroes only that many leading bytes
    of each, and they must be contiguous. It is hidden from autograd.
  differences: >
    The buffers are an argument, where MindSpore's compiler supplies them. The spelling of `automic_add_mem_size` is
    MindSpore's.
  args:
    buffers:
      dtype: tuple[tensor]
      type_cast: list[tensor]
    automic_add_mem_size:
      dtype: tuple[int]
      type_cast: list[int]
      default: None
  returns:
    outputs:
      dtype: tuple[tensor]
      inplace: buffers
  non-differentiable: True
