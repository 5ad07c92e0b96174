// The entry of InplaceIndexAdd. ATen finds a bad index only when it has written the slices before it.
#include <ATen/ops/index_add_ops.h>

#include "dispatcher/compiled/direct.h"
#include "dispatcher/compiled/entry.h"

namespace pyboost {
namespace {

template <class Index>
bool are_below(const Tensor& indices, int64_t extent) {
  const Index* first = static_cast<const Index*>(indices.const_data_ptr());
  return std::all_of(first, first + indices.numel(), [&](Index index) { return 0 <= index && index < extent; });
}

PyObject* add_at_indices(const Call& call) {
  const Tensor *var = call.tensor(call.args[0]), *indices = call.tensor(call.args[1]);
  const Tensor* updates = call.tensor(call.args[2]);
  auto axis = read_int(call.args[3]);
  for (const Tensor* tensor : {var, indices, updates}) {
    if (!tensor || !is_plain(*tensor) || !fits_its_storage(*tensor)) return kDeclined;
  }
  if (!may_write(*var) || !axis || !wrap(*axis, var->dim()) || !is_common_dtype(var->scalar_type())) return kDeclined;
  if (!is_small(*indices) || !indices->is_contiguous()) return kDeclined;
  const int64_t extent = var->sizes()[*axis];
  const bool are_in_range = indices->scalar_type() == at::kLong
                                ? are_below<int64_t>(*indices, extent)
                                : indices->scalar_type() == at::kInt && are_below<int32_t>(*indices, extent);
  if (!are_in_range) return kDeclined;
  Tensor target = *var;
  return object_of(dispatched(at::_ops::index_add_::call, target, *axis, *indices, *updates, 1));
}

const OwnEntry index_add_entry("InplaceIndexAdd", add_at_indices);

}  // namespace
}  // namespace pyboost
