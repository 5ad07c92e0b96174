sparse_apply_adagrad_v2:
  doc: Works as SparseApplyAdagrad, but divides by `sqrt(accum) + epsilon`.
  differences: >
    That is the divisor that MindSpore documents and torch's Adagrad uses; MindSpore's CPU kernel takes the root after
    adding `epsilon`. `use_locking` has no effect.
  args:
    var:
      dtype: tensor
    accum:
      dtype: tensor
    grad:
      dtype: tensor
    indices:
      dtype: tensor
    lr:
      dtype: float
      prim_init: True
    epsilon:
      dtype: float
      prim_init: True
    use_locking:
      dtype: bool
      default: False
      prim_init: True
    update_slots:
      dtype: bool
      default: True
      prim_init: True
  returns:
    var:
      dtype: tensor
      inplace: var
    accum:
      dtype: tensor
      inplace: accum
  non-differentiable: True
