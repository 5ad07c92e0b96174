// The fast way to read a call: it gives what schema/convert.py would, and the device, for the common forms of
// arguments.
#include "dispatcher/compiled/entry.h"
#include "dispatcher/compiled/module.h"

namespace pyboost {
namespace {

// What the arguments that have been read say of the call.
struct Findings {
  std::optional<at::Device> device;
  bool is_tracked = false;  // Autograd follows one of its tensors, in either direction.

  bool agree_on(at::Device other) { return other == device.value_or(other) && (device = other); }
};

// For an argument that is no sequence: its plain form, borrowed, or null if it is not in a common one.
PyObject* read_item(PyObject* object, const Parameter& parameter, Findings& found) {
  object = unboxed(object);
  switch (parameter.kind) {
    case Kind::kTensor:
      if (THPVariable_CheckExact(object)) {
        const Tensor& tensor = THPVariable_Unpack(object);
        if (!tensor.defined() || !found.agree_on(tensor.device())) return nullptr;
        found.is_tracked |= needs_grad(tensor) || may_have_tangent(tensor);
        return object;
      }
      return parameter.takes_number && read_number(object) ? object : nullptr;
    case Kind::kInt:
      return read_int(object) ? object : nullptr;
    case Kind::kFloat:
      return read_float(object) ? object : nullptr;
    case Kind::kBool:
      return read_bool(object) ? object : nullptr;
    case Kind::kStr:
      return PyUnicode_CheckExact(object) ? object : nullptr;
    case Kind::kNumber:
      return read_number(object) ? object : nullptr;
    case Kind::kDtype:
      return read_dtype(object) ? looked_up(object, spellings.dtypes) : nullptr;
    case Kind::kDevice: {
      const auto device = parameter.depth ? std::nullopt : read_device(object);
      return device && found.agree_on(*device) ? looked_up(object, spellings.devices) : nullptr;
    }
    case Kind::kEnum:
      object = looked_up(object, parameter.ids.ptr());
      return uint64_t(read_int(object).value_or(-1)) < parameter.ids.size() ? object : nullptr;
    default:
      return nullptr;
  }
}

py::object read_argument(PyObject* object, const Parameter& parameter, int depth, Findings& found) {
  if (!depth) return py::reinterpret_borrow<py::object>(read_item(object, parameter, found));
  const auto given = read_items(object);
  if (given ? parameter.shortens_four && given->size() == 4 : !parameter.one_will_do) return {};
  // Allocating may run a collection, and so code that changes a list.
  const Objects borrowed = given.value_or(Objects(object));
  c10::SmallVector<py::object, 8> items;
  for (PyObject* item : borrowed) items.push_back(py::reinterpret_borrow<py::object>(item));
  for (py::object& item : items) {
    if (!(item = read_argument(item.ptr(), parameter, depth - 1, found))) return {};
  }
  return py::reinterpret_steal<py::object>(tuple_of(items, [](py::object& item) { return item.release().ptr(); }));
}

// Makes a function from an op's arguments to `(device, plain arguments, is_tracked)`.
py::object reader(const py::list& descriptions, py::object cpu) {
  const auto read = [parameters = read_parameters(descriptions), cpu](const Call& call) {
    Findings found;
    py::tuple args(parameters.size());
    for (size_t slot = 0; slot < parameters.size(); ++slot) {
      const Parameter& parameter = parameters[slot];
      const bool is_absent = parameter.optional && is_none(call.args[slot]);
      py::object value = is_absent ? py::none() : read_argument(call.args[slot], parameter, parameter.depth, found);
      if (!value) return kDeclined;
      PyTuple_SET_ITEM(args.ptr(), slot, value.release().ptr());
    }
    const py::object place = found.agree_on(at::kCPU) ? cpu : py::cast(*found.device);
    return PyTuple_Pack(3, place.ptr(), args.ptr(), found.is_tracked ? Py_True : Py_False);
  };
  return make_entry(read, descriptions.size(), py::tuple());
}

const Binding reader_binding([](py::module_& module) { module.def("reader", reader); });

}  // namespace
}  // namespace pyboost
