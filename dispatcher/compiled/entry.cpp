// Makes an entry a Python function. pybind11's argument handling would cost more than a small op does.
#include "dispatcher/compiled/entry.h"

#include <torch/csrc/Exceptions.h>

#include "dispatcher/compiled/module.h"

namespace pyboost {
namespace {

struct Entry {
  Serve serve;
  size_t arity;
  DispatchKeySet keys;
};

PyObject* enter(PyObject* capsule, PyObject* const* args, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  const auto& entry = *static_cast<const Entry*>(PyCapsule_GetPointer(capsule, nullptr));
  TORCH_CHECK_TYPE(static_cast<size_t>(count) == entry.arity, "an entry takes all of its op's arguments");
  if (is_traced()) Py_RETURN_NONE;
  PyObject* result = entry.serve({args, entry.keys});
  return result || PyErr_Occurred() ? result : Py_NewRef(Py_None);
  END_HANDLE_TH_ERRORS
}

DispatchKeySet keys_on(const py::tuple& devices) {
  DispatchKeySet keys = kLazyKeys;
  for (const py::handle name : devices) keys = keys | keys_of(at::Device(name.cast<std::string>())).value();
  return keys;
}

const Binding own_entry_binding([](py::module_& module) {
  module.def("own_entry", [](const std::string& op, size_t arity, const py::tuple& devices, double large) {
    large_from = large;
    return make_entry(OwnEntry::all.at(op), arity, devices);
  });
});

}  // namespace

py::object make_entry(Serve serve, size_t arity, const py::tuple& devices) {
  static PyMethodDef method{"entry", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(enter)), METH_FASTCALL, {}};
  const py::capsule state(new Entry{std::move(serve), arity, keys_on(devices)},
                          [](void* entry) { delete static_cast<Entry*>(entry); });
  PyObject* function = PyCFunction_New(&method, state.ptr());
  if (!function) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(function);
}

}  // namespace pyboost
