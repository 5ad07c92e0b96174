matmul:
  public: mm
  doc: >
    Multiplies two matrices, each transposed if asked, and adds `bias` to every row. With 16-bit floats, `bias` and
    `out_dtype` may be float32.
  differences: >
    `bias` comes from MindSpore's Ascend registration, and `out_dtype` selects its float32 result. Its quantisation
    offsets are left out.
  aten: aten::mm(input, mat2)
  args:
    input:
      dtype: tensor
    mat2:
      dtype: tensor
    transpose_a:
      dtype: bool
      default: False
      prim_init: True
    transpose_b:
      dtype: bool
      default: False
      prim_init: True
    bias:
      dtype: tensor
      default: None
    out_dtype:
      dtype: TypeId
      default: None
      arg_handler: dtype_to_type_id
  returns:
    output:
      dtype: tensor
  class:
    name: MatMul
