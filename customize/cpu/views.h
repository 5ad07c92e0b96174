// The kernels of ops_yaml/aten/views.yaml. Each works out a shape, strides and an offset, and declines bad arguments.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/TensorUtils.h>

#include <bitset>

#include "devices/cpu/output.h"
#include "dispatcher/compiled/direct.h"

namespace pyboost {

struct Geometry {
  at::DimVector shape, strides;
  int64_t offset;

  explicit Geometry(const Tensor& tensor)
      : shape(tensor.sizes()), strides(tensor.strides()), offset(tensor.storage_offset()) {}

  void drop(int64_t axis) {
    shape.erase(shape.begin() + axis);
    strides.erase(strides.begin() + axis);
  }
};

// A tensor on the memory of `base`, of which autograd does not know yet.
C10_NOINLINE inline Tensor view_of(const Tensor& base, at::IntArrayRef shape, at::IntArrayRef strides, int64_t offset) {
  Tensor view = at::detail::make_tensor<Pooled<c10::TensorImpl>>(c10::TensorImpl::VIEW, c10::Storage(base.storage()),
                                                                 base.key_set(), base.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(shape, strides, offset);
  return view;
}

inline Tensor view_of(const Tensor& base, const Geometry& geometry) {
  return view_of(base, geometry.shape, geometry.strides, geometry.offset);
}

// Works out the -1 in a shape for `count` elements. False if the shape does not fit them.
inline bool complete(at::DimVector& shape, int64_t count) {
  const auto unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown == shape.end()) return count_elements(shape) == count;
  *unknown = 1;
  const auto known = count_elements(shape);
  const bool fits = known && count % *known == 0;
  *unknown = fits ? count / *known : -1;
  return fits;
}

inline Tensor alias(const Tensor& self) { return view_of(self, self.sizes(), self.strides(), self.storage_offset()); }

inline Tensor view(const Tensor& self, c10::SymIntArrayRef size) {
  at::DimVector shape = copy_of_ints(size);
  if (!complete(shape, self.numel())) return {};
  const auto strides = at::detail::computeStride(self.sizes(), self.strides(), shape);
  return strides ? view_of(self, shape, *strides, self.storage_offset()) : Tensor();
}

inline Tensor transpose(const Tensor& self, int64_t first, int64_t second) {
  if (!wrap(first, self.dim()) || !wrap(second, self.dim())) return {};
  Geometry view(self);
  std::swap(view.shape[first], view.shape[second]);
  std::swap(view.strides[first], view.strides[second]);
  return view_of(self, view);
}

inline Tensor permute(const Tensor& self, at::IntArrayRef axes) {
  if (int64_t(axes.size()) != self.dim() || axes.size() > 64) return {};
  Geometry view(self);
  std::bitset<64> seen;
  for (size_t to = 0; to < axes.size(); ++to) {
    int64_t from = axes[to];
    if (!wrap(from, self.dim()) || seen[from]) return {};
    seen[from] = true;
    view.shape[to] = self.sizes()[from];
    view.strides[to] = self.strides()[from];
  }
  return view_of(self, view);
}

inline Tensor select(const Tensor& self, int64_t axis, const c10::SymInt& position) {
  int64_t index = position.as_int_unchecked();
  if (!wrap(axis, self.dim()) || !wrap(index, self.sizes()[axis])) return {};
  Geometry view(self);
  view.offset += index * view.strides[axis];
  view.drop(axis);
  return view_of(self, view);
}

inline Tensor slice(const Tensor& self, int64_t axis, const std::optional<c10::SymInt>& start,
                    const std::optional<c10::SymInt>& end, const c10::SymInt& every) {
  const int64_t step = every.as_int_unchecked();
  if (!wrap(axis, self.dim()) || step <= 0 || step > self.sizes()[axis]) return {};
  const int64_t extent = self.sizes()[axis];
  const auto bound = [&](const std::optional<c10::SymInt>& given, int64_t otherwise) {
    const int64_t index = given ? given->as_int_unchecked() : otherwise;
    return std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent);
  };
  const int64_t from = bound(start, 0), to = bound(end, extent);
  if (to <= from) return {};
  Geometry view(self);
  view.offset += from * view.strides[axis];
  view.shape[axis] = (to - from + step - 1) / step;
  view.strides[axis] *= step;
  return view_of(self, view);
}

inline Tensor unsqueeze(const Tensor& self, int64_t axis) {
  if (!wrap(axis, self.dim() + 1)) return {};
  Geometry view(self);
  view.strides.insert(view.strides.begin() + axis, axis < self.dim() ? view.shape[axis] * view.strides[axis] : 1);
  view.shape.insert(view.shape.begin() + axis, 1);
  return view_of(self, view);
}

inline Tensor squeeze(const Tensor& self, int64_t axis) {
  if (!wrap(axis, self.dim())) return {};
  Geometry view(self);
  if (view.shape[axis] == 1) view.drop(axis);
  return view_of(self, view);
}

inline Tensor expand(const Tensor& self, c10::SymIntArrayRef size, bool /*implicit*/) {
  const int64_t added = int64_t(size.size()) - self.dim();
  if (added < 0) return {};
  at::DimVector shape = copy_of_ints(size);
  for (int64_t axis = 0; axis < self.dim(); ++axis) {
    if (shape[added + axis] == -1) shape[added + axis] = self.sizes()[axis];
  }
  if (!count_elements(shape) || !at::is_expandable_to(self.sizes(), shape)) return {};
  const auto view = at::inferExpandGeometry_dimvector(self.sizes(), self.strides(), shape);
  return view_of(self, view.sizes, view.strides, self.storage_offset());
}

}  // namespace pyboost
