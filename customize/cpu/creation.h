// The kernels of ops_yaml/aten/creation.yaml.
#pragma once

#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/fill_ops.h>

#include "devices/cpu/output.h"
#include "dispatcher/compiled/direct.h"

namespace pyboost {

// What ATen spells as four arguments.
struct Options {
  std::optional<at::ScalarType> dtype;
  std::optional<at::Layout> layout;
  std::optional<at::Device> device;
  std::optional<bool> pin_memory;

  // The dtype, if the tensor is to be an ordinary one on the CPU. In deterministic mode, ATen fills new memory.
  std::optional<at::ScalarType> plain_dtype(at::ScalarType otherwise) const {
    const bool is_plain = layout.value_or(at::kStrided) == at::kStrided && device.value_or(at::kCPU) == at::kCPU &&
                          !pin_memory.value_or(false) && !at::globalContext().deterministicAlgorithms();
    return is_plain && is_common_dtype(dtype.value_or(otherwise)) ? std::optional(dtype.value_or(otherwise))
                                                                  : std::nullopt;
  }
};

inline at::ScalarType default_dtype() { return c10::get_default_dtype_as_scalartype(); }

// ATen converts a value for a 16-bit float in two ways, by the number of elements.
inline bool fill_with(const Tensor& self, const at::Scalar& value) {
  const at::ScalarType dtype = self.scalar_type();
  if (!is_small(self) || !self.is_non_overlapping_and_dense() || !is_common_dtype(dtype)) return false;
  if (at::isReducedFloatingType(dtype) && !value.equal(0) && !value.equal(1)) return false;
  store(value, dtype, self.mutable_data_ptr(), self.numel());
  return true;
}

inline Tensor filled(Tensor tensor, const at::Scalar& value) {
  if (tensor.defined() && !fill_with(tensor, value)) dispatched(at::_ops::fill__Scalar::call, tensor, value);
  return tensor;
}

inline Tensor empty(c10::SymIntArrayRef shape, const Options& options, at::ScalarType otherwise = default_dtype()) {
  const auto dtype = options.plain_dtype(otherwise);
  return dtype && count_elements(ints(shape)) ? Tensor(allocate(ints(shape), *dtype)) : Tensor();
}

inline Tensor empty_like(const Tensor& self, const Options& options, std::optional<at::MemoryFormat> format) {
  if (format == at::MemoryFormat::Contiguous) return empty(self.sym_sizes(), options, self.scalar_type());
  const auto dtype = options.plain_dtype(self.scalar_type());
  if (!dtype || format.value_or(at::MemoryFormat::Preserve) != at::MemoryFormat::Preserve) return {};
  if (!count_elements(self.sizes())) return {};
  if (self.is_non_overlapping_and_dense()) return Tensor(allocate_like(self, *dtype));
  return Tensor(allocate(self.sizes(), at::infer_dense_strides(self.sizes(), self.strides()), *dtype));
}

}  // namespace pyboost
