// What torch's modules and optimisers do around their ops: finding a parameter, switching gradients off, and opening a
// range for a profiler that is not listening.
#include "devices/cpu/hooks/functions.h"
#include "dispatcher/compiled/module.h"

namespace pyboost {
namespace {

// These references are never dropped.
struct {
  PyObject *getattr, *getattribute, *record, *tables[3];
} names;
PyObject* module_getattr;  // `Module.__getattr__`, as torch defines it
PyObject* idle_record;     // a range that was opened with no profiler on, and so ends as a no-op
getattrofunc pythons_getattro;

// A parameter, a buffer or a submodule, or null.
PyObject* registered(PyObject* module, PyObject* name) {
  const auto attributes = py::reinterpret_steal<py::object>(PyObject_GenericGetDict(module, nullptr));
  for (PyObject* table_name : names.tables) {
    PyObject* table = attributes ? PyDict_GetItemWithError(attributes.ptr(), table_name) : nullptr;
    if (!table || !PyDict_CheckExact(table)) return kDeclined;
    if (PyObject* found = PyDict_GetItemWithError(table, name)) return Py_NewRef(found);
  }
  return kDeclined;
}

// Before it turns to `__getattr__`, Python 3.11 makes an AttributeError, which takes most of the time.
PyObject* module_getattro(PyObject* module, PyObject* name) {
  if (!is_boosted || !PyUnicode_CheckExact(name)) return pythons_getattro(module, name);
  PyObject* found = ordinary_attribute(module, name);
  if (!found && !PyErr_Occurred()) found = registered(module, name);
  return found || PyErr_Occurred() ? found : PyObject_CallFunctionObjArgs(module_getattr, module, name, nullptr);
}

// Python sets a class's slot afresh when either method changes, in it or in a base.
void adopt_class(PyTypeObject* type) {
  if (PY_VERSION_HEX >= 0x030c0000) return;  // Later releases make no error, and are quicker with their own slot.
  if (type->tp_getattro == pythons_getattro && type_attribute(type, names.getattr) == module_getattr &&
      type_attribute(type, names.getattribute) == type_attribute(&PyBaseObject_Type, names.getattribute)) {
    type->tp_getattro = module_getattro;
  }
}

PyObject* module_attribute(PyObject* module, PyObject* name) {
  adopt_class(Py_TYPE(module));
  return PyUnicode_CheckExact(name) ? registered(module, name) : kDeclined;
}

PyObject* enter_range(PyObject* range) {
  if (at::hasCallbacks()) return Declined(Outcome::kProfiler);
  return PyObject_SetAttr(range, names.record, idle_record) ? nullptr : Py_NewRef(range);
}

PyObject* exit_range(PyObject* range, PyObject*, PyObject*, PyObject*) {
  const auto record = py::reinterpret_steal<py::object>(PyObject_GetAttr(range, names.record));
  return record.ptr() == idle_record ? Py_NewRef(Py_None) : kDeclined;
}

PyObject* set_grad_enabled(bool enabled) { return c10::GradMode::set_enabled(enabled), Py_NewRef(Py_None); }

// Each call of a module asks. No hook is reached while the tracer is on.
PyObject* tracing_state() { return Py_NewRef(Py_None); }

const bool module_functions[] = {
    Declared::add("set_grad_enabled", set_grad_enabled, "enabled"),
    Declared::add("tracing_state", tracing_state, ""),
    Declared::add("module_attribute", module_attribute, "self, name"),
    Declared::add("enter_range", enter_range, "self"),
    Declared::add("exit_range", exit_range, "self, exc_type, exc_value, traceback"),
};

const Binding modules_binding([](py::module_& module) {
  module.def("prepare_modules", [](py::object getattr, py::type class_with_getattr, py::object record) {
    const auto name = PyUnicode_InternFromString;
    names = {name("__getattr__"),
             name("__getattribute__"),
             name("record"),
             {name("_parameters"), name("_buffers"), name("_modules")}};
    module_getattr = getattr.release().ptr();
    idle_record = record.release().ptr();
    pythons_getattro = reinterpret_cast<PyTypeObject*>(class_with_getattr.ptr())->tp_getattro;
  });
});

}  // namespace
}  // namespace pyboost
