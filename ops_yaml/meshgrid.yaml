meshgrid:
  public: meshgrid
  doc: Expands each 0-d or 1-d input to the grid that they span together. The outputs are views.
  differences: The op defaults to 'xy', as in MindSpore; `pb.meshgrid` defaults to 'ij', as in torch.
  args:
    inputs:
      dtype: tuple[tensor]
      type_cast: list[tensor]
    indexing:
      dtype: int
      default: "'xy'"
      arg_handler: str_to_enum
      prim_init: True
  returns:
    outputs:
      dtype: tuple[tensor]
  view: True
