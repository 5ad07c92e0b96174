inplace_index_add:
  public: index_add_
  doc: Adds the slices of `updates` to those of `var` at `indices` along `axis`, in place. Repeated indices accumulate.
  differences: >
    An index out of range is refused before anything is written, where `index_add_` stops halfway. MindSpore's CPU
    kernel refuses int64 indices and empty updates.
  args:
    var:
      dtype: tensor
    indices:
      dtype: tensor
    updates:
      dtype: tensor
    axis:
      dtype: int
  returns:
    output:
      dtype: tensor
      inplace: var
