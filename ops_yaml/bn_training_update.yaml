bn_training_update:
  doc: >
    Applies a batch norm, given each channel's sum and sum of squares, and moves the running `mean` and `variance`
    towards the batch's by `factor`, in place and hidden from autograd. Returns the normalised input, those two, and the
    batch's mean and biased variance. The running variance takes the unbiased one, or 0 for one element per channel.
  differences: >
    MindSpore has no CPU kernel. A batch with no elements per channel is refused, since it would fill the running
    statistics with NaN.
  args:
    x:
      dtype: tensor
    sum:
      dtype: tensor
    square_sum:
      dtype: tensor
    scale:
      dtype: tensor
    offset:
      dtype: tensor
    mean:
      dtype: tensor
    variance:
      dtype: tensor
    epsilon:
      dtype: float
      default: 1e-5
    factor:
      dtype: float
      default: 0.1
  returns:
    y:
      dtype: tensor
    mean:
      dtype: tensor
      inplace: mean
    variance:
      dtype: tensor
      inplace: variance
    batch_mean:
      dtype: tensor
    batch_variance:
      dtype: tensor
  class:
    name: BNTrainingUpdate
