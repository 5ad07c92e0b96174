sparse_apply_adagrad:
  doc: >
    Takes an Adagrad step on the rows `indices`, in place: `accum += grad ** 2` if `update_slots`, then `var -= lr *
    grad / sqrt(accum)`. The gradients of a repeated index are summed first, and an index outside `[0, len(var))` is
    skipped. Like an optimizer's step, it is hidden from autograd.
  differences: >
    16-bit floats are updated too, where MindSpore's CPU kernel leaves them. `use_locking` has no effect.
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
    update_slots:
      dtype: bool
      default: True
      prim_init: True
    use_locking:
      dtype: bool
      default: False
      prim_init: True
  returns:
    var:
      dtype: tensor
      inplace: var
    accum:
      dtype: tensor
      inplace: accum
  non-differentiable: True
