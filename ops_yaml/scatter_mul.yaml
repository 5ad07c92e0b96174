scatter_mul:
  doc: Multiplies the rows `indices` of `var` by `updates`, in place. Repeated indices compound.
  differences: >
    `use_locking` has no effect.
  args:
    var:
      dtype: tensor
    indices:
      dtype: tensor
    updates:
      dtype: tensor
    use_locking:
      dtype: bool
      default: False
      prim_init: True
  returns:
    output:
      dtype: tensor
      inplace: var
