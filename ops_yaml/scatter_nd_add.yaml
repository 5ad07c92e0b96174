scatter_nd_add:
  doc: >
    Adds `updates` to `var` at the positions that GatherNd would read, in place. Repeated positions accumulate.
    `indices` has rank 2 or more.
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
