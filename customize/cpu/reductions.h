// The kernels of ops_yaml/aten/reductions.yaml.
#pragma once

#include <ATen/EmptyTensor.h>

#include "customize/cpu/stubs.h"
#include "devices/cpu/numbers.h"
#include "devices/cpu/plans.h"
// It needs the stubs' definitions first.
#include <ATen/native/ReduceOpsUtils.h>

namespace pyboost {

inline Tensor sum(const Tensor& self, at::OptionalIntArrayRef axes, bool keepdim, std::optional<at::ScalarType> dtype) {
  if (!self.is_floating_point() || dtype.value_or(self.scalar_type()) != self.scalar_type()) return {};
  const auto build = [&](at::TensorIterator& iterator) {
    at::DimVector wrapped_axes = at::native::make_dim_vector(axes, self.dim());
    at::maybe_wrap_dims(wrapped_axes, self.dim());
    const Tensor output =
        at::detail::empty_cpu(at::meta::get_reduction_shape(self, wrapped_axes, keepdim), self.scalar_type());
    iterator = at::meta::make_reduction(self, output, axes, keepdim, self.scalar_type());
    return output;
  };
  const auto run = [](at::TensorIterator& iterator, const Tensor&) { at::native::sum_stub(at::kCPU, iterator); };
  return planned<at::TensorIterator>(build, run, self, axes.value_or(at::IntArrayRef()), int64_t(keepdim));
}

inline Tensor mean(const Tensor& self, at::OptionalIntArrayRef axes, bool keepdim,
                   std::optional<at::ScalarType> dtype) {
  Tensor total = pyboost::sum(self, axes, keepdim, dtype);
  if (total.defined()) aten::div__Tensor::call(total, wrapped(self.numel() / total.numel()));
  return total;
}

// `any` looks for a true element and `all` for a false one.
inline Tensor search_for(bool wanted, const Tensor& self) {
  if (self.scalar_type() != at::kBool || !is_small(self) || !self.is_non_overlapping_and_dense()) return {};
  const auto* bytes = static_cast<const char*>(self.const_data_ptr());
  const bool is_found = std::any_of(bytes, bytes + self.numel(), [&](char byte) { return bool(byte) == wanted; });
  Tensor result(allocate({}, at::kBool));
  *static_cast<bool*>(result.mutable_data_ptr()) = is_found == wanted;
  return result;
}

}  // namespace pyboost
