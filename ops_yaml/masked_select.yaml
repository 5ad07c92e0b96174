masked_select:
  doc: Lists the elements at which a bool mask is true, after broadcasting the two together.
  args:
    input:
      dtype: tensor
    mask:
      dtype: tensor
  returns:
    output:
      dtype: tensor
