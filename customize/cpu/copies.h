// The kernels of ops_yaml/aten/copies.yaml.
#pragma once

#include "customize/cpu/creation.h"
#include "customize/cpu/stubs.h"
#include "customize/cpu/views.h"
#include "devices/cpu/plans.h"

namespace pyboost {

// torch's copy turns each byte of a bool into 0 or 1.
inline bool copies_as_bytes(const Tensor& source) {
  return source.is_contiguous() && source.scalar_type() != at::kBool;
}

inline bool copy_into(const Tensor& self, const Tensor& source) {
  if (!are_small(self, source) || self.is_alias_of(source)) return false;
  if (self.dtype() == source.dtype() && self.sizes() == source.sizes() && self.is_contiguous() &&
      copies_as_bytes(source) && is_common_dtype(self.scalar_type())) {
    void* const to = self.mutable_data_ptr();
    std::memmove(to, source.const_data_ptr(), self.nbytes());
    return true;
  }
  const auto build = [&](at::TensorIterator& iterator) {
    at::TensorIteratorConfig config;
    iterator.build(config.add_output(self).add_const_input(source).resize_outputs(false).check_all_same_dtype(false));
    return self;
  };
  const auto run = [](at::TensorIterator& iterator, const Tensor&) {
    at::native::copy_stub(at::kCPU, iterator, false);
  };
  return planned<at::TensorIterator, Effect::kInPlace>(build, run, self, source);
}

inline Tensor copy_of(const Tensor& self, const Options& options, std::optional<at::MemoryFormat> format) {
  Tensor output = is_small(self) ? empty_like(self, options, format) : Tensor();
  return output.defined() && copy_into(output, self) ? std::move(output) : Tensor();
}

// `cat` if the tensors have `axis`, and `stack` if it is to be a new one.
template <class List>
Tensor joined(const List& tensors, int64_t axis, bool is_new) {
  if (tensors.size() == 0) return {};
  const Tensor& first = tensors.front();
  if (!wrap(axis, first.dim() + is_new) || !can_plan(first.scalar_type())) return {};
  at::DimVector shape(first.sizes());
  int64_t extent = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype() != first.dtype() || tensor.dim() != first.dim()) return {};
    if (!is_new) shape[axis] = tensor.sizes()[axis];
    // The output is channels-last if the inputs are, and `stack` looks at them with one axis more.
    const bool may_be_channels_last = is_new ? tensor.dim() >= 3 && !is_row_major(tensor)
                                             : tensor.suggest_memory_format() != at::MemoryFormat::Contiguous;
    if (tensor.sizes() != at::IntArrayRef(shape) || may_be_channels_last) return {};
    extent += is_new ? 1 : shape[axis];
  }
  if (is_new) shape.insert(shape.begin() + axis, 0);
  shape[axis] = extent;
  if (count_elements(shape).value_or(kSmallElements) >= kSmallElements) return {};

  const Tensor output(allocate(shape, first.scalar_type()));
  const int64_t rows = c10::multiply_integers(shape.begin(), shape.begin() + axis), width = first.itemsize();
  const int64_t pitch = output.numel() / rows * width;
  Geometry part(output);
  if (is_new) part.drop(axis);
  for (const Tensor& tensor : tensors) {
    const int64_t count = tensor.numel() / rows;
    if (copies_as_bytes(tensor)) {
      char* to = static_cast<char*>(output.mutable_data_ptr()) + part.offset * width;
      const char* from = static_cast<const char*>(tensor.const_data_ptr());
      for (int64_t row = 0; row < rows; ++row) std::memcpy(to + row * pitch, from + row * count * width, count * width);
    } else if (!copy_into(view_of(output, tensor.sizes(), part.strides, part.offset), tensor)) {
      return {};
    }
    part.offset += count;
  }
  return output;
}

}  // namespace pyboost
