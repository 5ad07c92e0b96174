// The functions and methods of tensors that torch binds by hand, or writes in Python.
#include <c10/core/DynamicCast.h>
#include <torch/csrc/tensor/python_tensor.h>

#include "customize/cpu/creation.h"
#include "devices/cpu/hooks/functions.h"
#include "generated/aten.h"

namespace pyboost {
namespace {

Overrides item_overrides{{"aten::item", "aten::is_nonzero", "aten::_local_scalar_dense"}, {}};
Overrides to_overrides{{"aten::to.dtype", "aten::to.device", "aten::to.dtype_layout"}, {}};
Overrides detach_overrides{{"aten::detach"}, {}};
Overrides tensor_overrides{{"aten::lift_fresh", "aten::to.device"}, {"aten::empty.memory_format"}};

// torch warns of reading a tensor that requires a gradient only in `float(x)` and the like, which are not hooked.
bool may_read(const Tensor& self) {
  const at::ScalarType dtype = self.scalar_type();
  return is_plain(self) && self.numel() == 1 && fits_its_storage(self) && is_common_dtype(dtype) &&
         !at::isComplexType(dtype) && may_skip_dispatcher(item_overrides);
}

template <class T>
T only_element(const Tensor& self) {
  return c10::fetch_and_cast<T>(self.scalar_type(), self.const_data_ptr());
}

PyObject* truth(const Tensor& self) { return may_read(self) ? object_of(only_element<bool>(self)) : kDeclined; }

PyObject* item(const Tensor& self) {
  if (!may_read(self)) return kDeclined;
  if (self.is_floating_point()) return PyFloat_FromDouble(only_element<double>(self));
  if (self.scalar_type() == at::kBool) return object_of(only_element<bool>(self));
  return PyLong_FromLongLong(only_element<int64_t>(self));
}

PyObject* extent(const Tensor& self, int64_t axis) {
  return is_plain(self) && wrap(axis, self.dim()) ? PyLong_FromLongLong(self.sizes()[axis]) : kDeclined;
}

PyTypeObject* size_type;

PyObject* shape(const Tensor& self) {
  if (!is_plain(self)) return kDeclined;
  auto size = py::reinterpret_steal<py::object>(size_type->tp_alloc(size_type, self.dim()));
  for (int64_t axis = 0; size && axis < self.dim(); ++axis) {
    PyTuple_SET_ITEM(size.ptr(), axis, py::int_(self.sizes()[axis]).release().ptr());
  }
  return size.release().ptr();
}

bool has_complex_dtype(const Tensor& self) { return self.is_complex(); }
bool has_floating_dtype(const Tensor& self) { return self.is_floating_point(); }

PyObject* length(const Tensor& self) { return extent(self, 0); }

PyObject* contiguous(const Tensor& self) {
  return is_plain(self) && self.is_contiguous() ? object_of(self) : kDeclined;
}

PyObject* to_dtype(const Tensor& self, at::ScalarType dtype) {
  if (!is_plain(self) || !may_skip_dispatcher(to_overrides)) return kDeclined;
  if (dtype == self.scalar_type()) return object_of(self);
  return object_of(aten::_to_copy::call(self, dtype, {}, {}, {}, false, {}));
}

PyObject* to_device(const Tensor& self, std::optional<at::Device>, std::optional<at::ScalarType> dtype) {
  return to_dtype(self, dtype.value_or(self.scalar_type()));
}

PyObject* to_other(const Tensor& self, const Tensor& other) { return to_dtype(self, other.scalar_type()); }

template <at::ScalarType dtype>
PyObject* converted(const Tensor& self) {
  return to_dtype(self, dtype);
}

PyObject* invert(const Tensor& self) {
  return at::isIntegralType(self.scalar_type(), true) ? object_of(aten::bitwise_not::call(self)) : kDeclined;
}

Tensor& copy_from(Tensor& self, const Tensor& other) { return aten::copy_::call(self, other, false); }

// torch checks no range when it makes a float of a Python number, and has its own words for a number that does not fit.
PyObject* tensor_of_number(const at::Scalar& number, std::optional<at::ScalarType> given, std::optional<at::Device>) {
  const at::ScalarType dtype = given.value_or(number.isFloatingPoint() ? default_dtype() : number.type());
  const bool is_exact =
      dtype == number.type() || ((dtype == at::kFloat || dtype == at::kDouble) &&
                                 std::abs(number.toDouble()) < (number.isFloatingPoint() ? 1e38 : 1e7));
  if (!is_exact || torch::tensors::get_default_dispatch_key() != DispatchKey::CPU) return kDeclined;
  if (!may_skip_dispatcher(tensor_overrides)) return kDeclined;
  return object_of(filled(Tensor(allocate({}, dtype)), number));
}

// Of the layers, only the one for views does anything: it shares the version.
PyObject* detach(const Tensor& self) {
  if (!is_plain(self) || self.is_inference() || layers() != Layers::kAutograd) return kDeclined;
  if (!may_skip_dispatcher(detach_overrides) || may_have_tangent(self)) return kDeclined;
  const c10::TensorImpl& impl = *self.unsafeGetTensorImpl();
  return object_of(
      Tensor(impl.shallow_copy_and_detach(impl.version_counter(), /*allow_tensor_metadata_change=*/false)));
}

destructor torchs_dealloc;

// torch lets go of the GIL to free a tensor, which is worth it only if much memory goes with it.
void dealloc(PyObject* object) {
  constexpr size_t kMostBytes = 128 << 10;
  Tensor& tensor = reinterpret_cast<THPVariable*>(object)->cdata;
  const bool is_quick = tensor.defined() && is_plain(tensor) &&
                        (tensor.storage().nbytes() < kMostBytes || tensor.storage().use_count() > 2);
  if (!is_quick || !disown_tensor(reinterpret_cast<THPVariable*>(object))) return torchs_dealloc(object);
  PyObject_GC_UnTrack(object);
  tensor.~Tensor();
  Py_TYPE(object)->tp_free(object);
}

const Switch tensors_switch([](bool on) {
  size_type = reinterpret_cast<PyTypeObject*>(py::module_::import("torch").attr("Size").ptr());
  destructor& slot = reinterpret_cast<PyTypeObject*>(THPVariableClass)->tp_base->tp_dealloc;
  if (!torchs_dealloc) torchs_dealloc = slot;
  swap_slot(slot, torchs_dealloc, dealloc, on);
});

const bool tensor_functions[] = {
    Declared::add("item", item, "self"),
    Declared::add("truth", truth, "self"),
    Declared::add("extent", extent, "self, dim"),
    Declared::add("shape", shape, "self"),
    Declared::add("is_complex", has_complex_dtype, "self"),
    Declared::add("is_floating_point", has_floating_dtype, "self"),
    Declared::add("length", length, "self"),
    Declared::add("contiguous", contiguous, "self"),
    Declared::add("to_dtype", to_dtype, "self, dtype"),
    Declared::add("to_device", to_device, "self, device=None, dtype=None"),
    Declared::add("to_other", to_other, "self, tensor"),
    Declared::add("to_float", converted<at::kFloat>, "self"),
    Declared::add("to_double", converted<at::kDouble>, "self"),
    Declared::add("to_long", converted<at::kLong>, "self"),
    Declared::add("to_bool", converted<at::kBool>, "self"),
    Declared::add("detach", detach, "self"),
    Declared::add("invert", invert, "self"),
    Declared::add("copy_from", copy_from, "self, other"),
    Declared::add("tensor_of_number", tensor_of_number, "data, *, dtype=None, device=None"),
};

}  // namespace
}  // namespace pyboost
