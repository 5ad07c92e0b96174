bn_infer_grad:
  doc: >
    Computes the input's gradient of a batch norm with fixed statistics, which is `grads * scale / sqrt(batch_variance +
    epsilon)` for each channel (axis 1).
  differences: MindSpore has no CPU kernel.
  args:
    grads:
      dtype: tensor
    scale:
      dtype: tensor
    batch_variance:
      dtype: tensor
    epsilon:
      dtype: float
      default: 1e-4
  returns:
    output:
      dtype: tensor
  class:
    name: BNInferGrad
