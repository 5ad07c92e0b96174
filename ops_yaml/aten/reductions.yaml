# `cpu` calls torch's kernel for the CPU as it is, on small tensors. It suits an op whose output is no larger.

sum: ["pyboost::sum(self, {}, false, dtype)", sum.dim_IntList, as_strided]
sum.dim_IntList: [sum, as_strided]
mean: ["pyboost::mean(self, {}, false, dtype)", mean.dim, sum.IntList_out, div_.Scalar, as_strided]
mean.dim: [mean, sum.IntList_out, div_.Scalar, as_strided]
any: ["search_for(true, self)", fill_.Scalar, as_strided]
all: ["search_for(false, self)", fill_.Scalar, as_strided]
_is_all_true: ["search_for(false, self)", all]
any.dim: cpu
all.dim: cpu
argmax: cpu
amax: cpu
cumsum: cpu
gather: cpu
_softmax: cpu
_log_softmax: cpu
_softmax_backward_data: cpu
_log_softmax_backward_data: cpu
