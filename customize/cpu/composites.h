// The kernels of ops_yaml/aten/composites.yaml that take more than a line.
#pragma once

#include "generated/aten.h"

namespace pyboost {

inline Tensor linear(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias) {
  if (input.dim() != 2 || weight.dim() != 2) return {};
  const Tensor transposed = aten::t::call(weight);
  return bias && bias->defined() ? aten::addmm::call(*bias, input, transposed, 1, 1)
                                 : aten::mm::call(input, transposed);
}

}  // namespace pyboost
