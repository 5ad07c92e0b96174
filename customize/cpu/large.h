// The kernels of ops_yaml/aten/large.yaml: pyboost's own, which make one pass over the output on all of torch's
// threads. Each gives an undefined tensor for what it leaves to ATen.
#pragma once

#include "dispatcher/compiled/guards.h"

namespace pyboost {

// Which of two NaNs a product keeps may differ from torch's choice.
Tensor product(const Tensor& input, const Tensor& other);

// The same, but only where every bit is sure to be torch's.
Tensor exact_product(const Tensor& input, const Tensor& other);

// `amounts` is in ATen's order, last axis first.
Tensor padded(const Tensor& input, c10::SymIntArrayRef amounts, const at::Scalar& value);

Tensor repeated(const Tensor& input, c10::SymIntArrayRef repeats);

}  // namespace pyboost
