// Reads Python's own types exactly, and makes results. For a subclass or anything else a reader gives nothing, so that
// none runs Python code or raises.
#pragma once

#include <ATen/DimVector.h>
#include <c10/core/Scalar.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/utils/pybind.h>

#include <optional>

#include "dispatcher/compiled/guards.h"

namespace pyboost {

using Ints = at::DimVector;
using Objects = c10::ArrayRef<PyObject*>;

constexpr PyObject* kDeclined = nullptr;

inline bool is_none(PyObject* object) { return object == Py_None; }

inline bool is_word(PyObject* object, const char* word) {
  return PyUnicode_CheckExact(object) && PyUnicode_CompareWithASCIIString(object, word) == 0;
}

inline std::optional<bool> bool_in(PyObject* object) {
  return PyBool_Check(object) ? std::optional(object == Py_True) : std::nullopt;
}

inline std::optional<int64_t> int_in(PyObject* object) {
  if (!PyLong_CheckExact(object)) return {};
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow ? std::nullopt : std::optional(value);
}

// A SymInt keeps the lowest integers for its pointers.
inline std::optional<int64_t> size_in(PyObject* object) {
  const auto value = int_in(object);
  return value && c10::SymInt::check_range(*value) ? value : std::nullopt;
}

inline std::optional<double> float_in(PyObject* object) {
  return PyFloat_CheckExact(object) ? std::optional(PyFloat_AS_DOUBLE(object)) : std::nullopt;
}

inline std::optional<at::Scalar> number_in(PyObject* object) {
  if (const auto value = float_in(object)) return *value;
  if (const auto value = int_in(object)) return *value;
  if (const auto value = bool_in(object)) return *value;
  return {};
}

// The items of a list, a tuple or a torch.Size. Another thread may change a list once the GIL is released.
inline std::optional<Objects> items_in(PyObject* object) {
  const bool is_tuple = PyTuple_Check(object) && Py_TYPE(object)->tp_iter == PyTuple_Type.tp_iter;
  if (!is_tuple && !PyList_CheckExact(object)) return {};
  if (PySequence_Fast_GET_SIZE(object) > 1024) return {};  // Python refuses a shape with more than MAX_AXES.
  return Objects(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object));
}

// The tensor, unless it is a subclass or has a key that is not among `keys`. A Parameter counts as exact.
inline const Tensor* tensor_in(PyObject* object, DispatchKeySet keys = kUsualKeys) {
  if (!THPVariable_CheckExact(object)) return nullptr;
  const Tensor& found = THPVariable_Unpack(object);
  return found.defined() && is_within(found.key_set(), keys) ? &found : nullptr;
}

// A tuple of `convert(item)`, which is a new reference, for each item.
template <class Items, class Convert>
PyObject* tuple_of(Items& items, const Convert& convert) {
  py::tuple tuple(items.size());
  for (size_t index = 0; index < items.size(); ++index) {
    PyObject* item = convert(items[index]);
    if (!item) throw python_error();
    PyTuple_SET_ITEM(tuple.ptr(), index, item);
  }
  return tuple.release().ptr();
}

// A new reference to what an op returned.
inline PyObject* object_of(PyObject* object) { return object; }
inline PyObject* object_of(bool value) { return PyBool_FromLong(value); }
inline PyObject* object_of(const Tensor& tensor) { return THPVariable_Wrap(tensor); }
inline PyObject* object_of(Tensor&& tensor) { return THPVariable_Wrap(std::move(tensor)); }

inline PyObject* object_of(std::vector<Tensor>&& tensors) {
  return tuple_of(tensors, [](Tensor& tensor) { return object_of(std::move(tensor)); });
}

template <class... Tensors>
PyObject* object_of(std::tuple<Tensors...>&& tensors) {
  return object_of(std::apply([](auto&... each) { return std::vector<Tensor>{std::move(each)...}; }, tensors));
}

}  // namespace pyboost
