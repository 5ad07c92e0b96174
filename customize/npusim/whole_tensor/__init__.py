"""The ops that run on whole tensors, from rows of dtypes and layouts."""
