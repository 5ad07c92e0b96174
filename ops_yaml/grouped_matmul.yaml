grouped_matmul:
  doc: >
    Computes `x[i] @ weight[i] + bias[i]` for each group. With `split_item` 0 and `group_type` -1, the lists hold one
    tensor per group, and so does the result. With 3 and 0, each list holds one tensor: x is (M, K), weight (E, K, N)
    and the vectors (E, N); `group_list` gives the row at which each of the E groups ends, and the one result is (M, N).
    With `antiquant_scale`, the weight is first replaced by `(weight + antiquant_offset) * antiquant_scale`, column by
    column. A transpose swaps an operand's last two axes.
  differences: >
    MindSpore's CPU version computes nothing. `scale` and `offset` are refused, as they are there. The last group must
    end at row M.
  args:
    x:
      dtype: tuple[tensor]
      type_cast: list[tensor]
    weight:
      dtype: tuple[tensor]
      type_cast: list[tensor]
    bias:
      dtype: tuple[tensor]
      type_cast: list[tensor]
      default: None
    scale:
      dtype: tuple[tensor]
      type_cast: list[tensor]
      default: None
    offset:
      dtype: tuple[tensor]
      type_cast: list[tensor]
      default: None
    antiquant_scale:
      dtype: tuple[tensor]
      type_cast: list[tensor]
      default: None
    antiquant_offset:
      dtype: tuple[tensor]
      type_cast: list[tensor]
      default: None
    group_list:
      dtype: tensor
      default: None
    split_item:
      dtype: int
      default: 0
      prim_init: True
    group_type:
      dtype: int
      default: -1
      prim_init: True
    transpose_a:
      dtype: bool
      default: False
      prim_init: True
    transpose_b:
      dtype: bool
      default: False
      prim_init: True
  returns:
    y:
      dtype: tuple[tensor]
