// The results of compiled fallbacks, as storages of the device. A Block of memory.py costs more to make than a small op
// does, so such a storage holds its buffer itself until Python first asks for its block. The GIL guards all of this.
#pragma once

#include <c10/core/Storage.h>
#include <torch/csrc/utils/pybind.h>

#include <optional>

namespace pyboost {

inline const c10::Device kPlace(c10::DeviceType::PrivateUse1, 0);

class WithGil {
 public:
  ~WithGil() {
    if (held_) PyGILState_Release(state_);
  }

  // It is not held again if `call` throws, or if Python ends this thread at exit as it waits.
  template <class Function>
  void release_for(const Function& call) {
    held_ = false;
    PyGILState_Release(state_);
    call();
    state_ = PyGILState_Ensure();
    held_ = true;
  }

 private:
  PyGILState_STATE state_ = PyGILState_Ensure();
  bool held_ = true;
};

// An attribute's name, in the form that is fastest to look up. It is never freed.
inline py::handle interned(const char* name) { return PyUnicode_InternFromString(name); }

// Null if the method raises. pybind11's own call would make a bound method and a tuple.
template <class... Handles>
py::object call_method(py::handle self, py::handle name, Handles... arguments) {
  PyObject* const all[] = {self.ptr(), arguments.ptr()...};
  return py::reinterpret_steal<py::object>(PyObject_VectorcallMethod(name.ptr(), all, std::size(all), nullptr));
}

// That of a ctypes.c_int64.
inline int64_t& value_of(const py::object& number) { return *static_cast<int64_t*>(py::buffer(number).request().ptr); }

// The Memory of memory.py, with those of its attributes that never change. It must outlive every tensor.
struct Memory {
  py::object self;
  py::object device = self.attr("device"), place = self.attr("place");
  py::object in_use = self.attr("in_use"), pending = in_use.attr("pending");
  int64_t &settled = value_of(in_use.attr("settled")), &peak = value_of(in_use.attr("peak"));
  bool adopts = self.attr("adopts").cast<bool>();
};

// A device storage with the bytes of `host`, counted in `memory`. None if the device does not adopt, or has no room.
std::optional<c10::Storage> adopt(const Memory& memory, py::handle host);

}  // namespace pyboost
