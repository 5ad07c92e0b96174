// `x[index]` and `x[index] = value`, for indices made of ints, slices, None and `...`.
#include <torch/csrc/Exceptions.h>

#include "devices/cpu/hooks/functions.h"
#include "dispatcher/compiled/module.h"
#include "generated/aten.h"

namespace pyboost {
namespace {

PyMappingMethods torchs_indexing;
Counts get_counts, set_counts;

struct Index {
  enum { kInt, kSlice, kNewAxis, kEllipsis } kind;
  int64_t start = 0, stop = 0, step = 1;
};

using Indices = c10::SmallVector<Index, 6>;

bool read_bound(PyObject* object, int64_t& bound) {
  const auto value = size_in(object);
  if (value) bound = *value;
  return value || is_none(object);
}

std::optional<Index> read_index(PyObject* object) {
  if (const auto position = size_in(object)) return Index{Index::kInt, *position};
  if (is_none(object)) return Index{Index::kNewAxis};
  if (object == Py_Ellipsis) return Index{Index::kEllipsis};
  if (!PySlice_Check(object)) return {};
  const auto* slice = reinterpret_cast<PySliceObject*>(object);
  Index index{Index::kSlice, 0, std::numeric_limits<int64_t>::max()};
  const bool is_read = read_bound(slice->start, index.start) && read_bound(slice->stop, index.stop) &&
                       read_bound(slice->step, index.step);
  return is_read && index.step > 0 ? std::optional(index) : std::nullopt;
}

// The views that torch would make, one for each index. It is undefined for an index that torch must refuse.
Tensor indexed(const Tensor& self, PyObject* object, bool needs_new_tensor) {
  const bool is_tuple = PyTuple_CheckExact(object);
  Indices indices;
  int64_t unindexed = self.dim(), ellipses = 0;
  for (PyObject* item : is_tuple ? items_in(object).value_or(Objects(object)) : Objects(object)) {
    const auto index = read_index(item);
    if (!index) return {};
    unindexed -= index->kind == Index::kInt || index->kind == Index::kSlice;
    ellipses += index->kind == Index::kEllipsis;
    indices.push_back(*index);
  }
  if (unindexed < 0 || ellipses > 1) return {};

  Tensor view;
  int64_t axis = 0;
  for (const Index& index : indices) {
    const Tensor& from = view.defined() ? view : self;
    if (index.kind == Index::kInt) {
      if (int64_t position = index.start; !wrap(position, from.sizes()[axis])) return {};
      view = aten::select_int::call(from, axis, index.start);
    } else if (index.kind == Index::kSlice) {
      // torch skips a slice that takes everything, unless it is read alone.
      const bool is_whole = index.start == 0 && index.stop >= from.sizes()[axis] && index.step == 1;
      if (!is_whole || (!is_tuple && needs_new_tensor)) {
        view = aten::slice_Tensor::call(from, axis, index.start, index.stop, index.step);
      }
      ++axis;
    } else if (index.kind == Index::kNewAxis) {
      view = aten::unsqueeze::call(from, axis++);
    } else {
      axis += unindexed;
    }
  }
  return view.defined() ? view : needs_new_tensor ? aten::alias::call(self) : self;
}

// Under a profiler, a decline halfway would show views that torch never made.
const Tensor* indexable(PyObject* object) {
  outcome = is_watched() ? Outcome::kMode : Outcome::kDirect;
  const Tensor* tensor = outcome == Outcome::kDirect ? tensor_in(object) : nullptr;
  return tensor && is_plain(*tensor) && !is_profiled() ? tensor : nullptr;
}

void count(Counts& counts, bool is_taken) {
  ++counts[size_t(is_taken || outcome == Outcome::kMode ? outcome : Outcome::kArguments)];
}

PyObject* get_item(PyObject* object, PyObject* index) {
  HANDLE_TH_ERRORS
  const Tensor* self = indexable(object);
  Tensor view = self ? indexed(*self, index, /*needs_new_tensor=*/true) : Tensor();
  count(get_counts, view.defined());
  return view.defined() ? object_of(std::move(view)) : torchs_indexing.mp_subscript(object, index);
  END_HANDLE_TH_ERRORS
}

// torch has further rules for a value of another shape.
int set_item(PyObject* object, PyObject* index, PyObject* given) {
  HANDLE_TH_ERRORS
  const Tensor *self = indexable(object), *value = given ? tensor_in(given) : nullptr;
  Tensor view = self && value && is_plain(*value) ? indexed(*self, index, /*needs_new_tensor=*/false) : Tensor();
  const bool is_taken = view.defined() && view.sizes() == value->sizes();
  count(set_counts, is_taken);
  if (!is_taken) return torchs_indexing.mp_ass_subscript(object, index, given);
  aten::copy_::call(view, *value, false);
  return 0;
  END_HANDLE_TH_ERRORS_RET(-1)
}

const Switch indexing_switch([](bool on) {
  torchs_indexing = *reinterpret_cast<PyTypeObject*>(THPVariableClass)->tp_base->tp_as_mapping;
  for (PyObject* type : {THPVariableClass, ParameterClass}) {
    PyMappingMethods& slots = *reinterpret_cast<PyTypeObject*>(type)->tp_as_mapping;
    swap_slot(slots.mp_subscript, torchs_indexing.mp_subscript, get_item, on);
    swap_slot(slots.mp_ass_subscript, torchs_indexing.mp_ass_subscript, set_item, on);
  }
});

const Binding indexing_binding([](py::module_& module) {
  module.def("indexing_counts", [] { return std::pair(get_counts, set_counts); });
});

}  // namespace
}  // namespace pyboost
