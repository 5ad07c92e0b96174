// The kernels of ops_yaml/aten/matmul.yaml are torch's own. This decides which products are short enough to keep the GIL.
#pragma once

#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>
#include <ATen/ops/mm_cpu_dispatch.h>

#include "dispatcher/compiled/direct.h"

namespace pyboost {

inline bool is_short_product(const Tensor& left, const Tensor& right) {
  constexpr double kMostMultiplications = 1 << 21;
  return right.dim() > 0 && double(left.numel()) * double(right.sizes().back()) <= kMostMultiplications;
}

}  // namespace pyboost
