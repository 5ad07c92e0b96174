// Reads the common forms of arguments, plain or boxed. For any other form a reader gives nothing, and the call is left
// to schema/convert.py. No reader runs Python code or raises.
#pragma once

#include <Python.h>
#include <structmember.h>
#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>

#include <optional>
#include <vector>

#include "dispatcher/compiled/objects.h"

namespace pyboost {

// `Kind` of schema/model.py, in its order.
enum class Kind { kTensor, kInt, kFloat, kBool, kStr, kNumber, kDtype, kDevice, kEnum, kAny };

// An argument of an op, as `_parameters` in entries.py describes it.
struct Parameter {
  Kind kind;
  int depth;  // 1 for a sequence, 2 for a sequence of sequences
  py::object default_value;
  py::dict ids;  // of an enum, by word
  bool optional, written;
  bool takes_number;   // in a tensor's place
  bool one_will_do;    // an int for a sequence of them
  bool shortens_four;  // Four items stand for their last two.
};

inline std::vector<Parameter> read_parameters(const py::list& descriptions) {
  using Fields = std::tuple<int, int, py::object, py::dict, bool, bool, bool, bool, bool>;
  std::vector<Parameter> parameters;
  for (const py::handle fields : descriptions) {
    const auto make = [](int kind, auto... rest) { return Parameter{Kind(kind), rest...}; };
    parameters.push_back(std::apply(make, fields.cast<Fields>()));
  }
  return parameters;
}

// What Python knows of the other ways to write a value. These references are never dropped.
inline struct {
  PyTypeObject* box;        // the base class of the boxed values
  Py_ssize_t value_offset;  // where in a box its value is
  PyObject* dtypes;         // by name and by id
  PyObject* devices;        // the same
} spellings;

inline void set_spellings(py::type box, py::dict dtypes, py::dict devices) {
  const py::object slot = box.attr("value");
  const Py_ssize_t offset = reinterpret_cast<PyMemberDescrObject*>(slot.ptr())->d_member->offset;
  spellings = {reinterpret_cast<PyTypeObject*>(box.release().ptr()), offset, dtypes.release().ptr(),
               devices.release().ptr()};
}

inline PyObject* unboxed(PyObject* object) {
  if (Py_TYPE(object)->tp_base != spellings.box) return object;
  PyObject* value = *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + spellings.value_offset);
  return value ? value : object;
}

inline std::optional<bool> read_bool(PyObject* object) { return bool_in(unboxed(object)); }
inline std::optional<int64_t> read_int(PyObject* object) { return int_in(unboxed(object)); }
inline std::optional<double> read_float(PyObject* object) { return float_in(unboxed(object)); }
inline std::optional<at::Scalar> read_number(PyObject* object) { return number_in(unboxed(object)); }
inline std::optional<Objects> read_items(PyObject* object) { return items_in(unboxed(object)); }

inline std::optional<Ints> read_ints(PyObject* object, bool one_will_do = true) {
  const auto items = read_items(object);
  std::optional<Ints> values;  // It is the one thing returned, so it is never copied.
  if (items || one_will_do) values.emplace();
  for (PyObject* item : items.value_or(Objects(object))) {
    const auto value = size_in(unboxed(item));
    if (values && value) {
      values->push_back(*value);
    } else {
      values.reset();
    }
  }
  return values;
}

// What a name or an id stands for in `table`. Any other object stands for itself.
inline PyObject* looked_up(PyObject* object, PyObject* table) {
  object = unboxed(object);
  PyObject* found = PyUnicode_CheckExact(object) || PyLong_CheckExact(object) ? PyDict_GetItem(table, object) : nullptr;
  return found ? found : object;
}

inline std::optional<at::ScalarType> read_dtype(PyObject* object) {
  object = looked_up(object, spellings.dtypes);
  return THPDtype_Check(object) ? std::optional(reinterpret_cast<THPDtype*>(object)->scalar_type) : std::nullopt;
}

inline std::optional<at::Device> read_device(PyObject* object) {
  object = looked_up(object, spellings.devices);
  return THPDevice_Check(object) ? std::optional(reinterpret_cast<THPDevice*>(object)->device) : std::nullopt;
}

}  // namespace pyboost
