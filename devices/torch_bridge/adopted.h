// The results of compiled fallbacks, as storages of the device. A Block of memory.py costs more to make than a small op
// does, so such a storage holds its buffer itself until Python first asks for its block. The GIL guards all of this.
#pragma once

#include <c10/core/Storage.h>
#include <torch/csrc/Storage.h>
#include <torch/csrc/utils/pybind.h>

#include <optional>

namespace pyboost {

constexpr c10::DeviceType kPlugin = c10::DeviceType::PrivateUse1;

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

// One of HostDevice's own methods, which C++ may stand in for unless a subclass or an assignment has replaced it.
struct StockMethod {
  py::handle name;
  py::object function;

  StockMethod(py::handle host_device, const char* text) : name(interned(text)), function(host_device.attr(name)) {}

  bool is_used_by(py::handle device) const {
    const py::object method = device.attr(name);
    return PyMethod_Check(method.ptr()) && PyMethod_GET_FUNCTION(method.ptr()) == function.ptr();
  }
};

// The Count of counts.py, changed without running Python.
class Count {
 public:
  explicit Count(py::handle self)
      : pending_(self.attr("pending")), settled_(value_of(self.attr("settled"))), peak_(value_of(self.attr("peak"))) {}

  int64_t total() const;
  void add(int64_t amount) const;

 private:
  // That of a ctypes.c_int64.
  static int64_t& value_of(const py::buffer& number) { return *static_cast<int64_t*>(number.request().ptr); }

  py::list pending_;
  int64_t &settled_, &peak_;
};

// The Pool of host_device.py.
struct Pool {
  py::object self;
  Count in_use{self.attr("in_use")};
};

// The Memory of memory.py, with those of its attributes that never change. It must outlive every tensor.
struct Memory {
  py::object self;
  py::type host_device;
  py::object device = self.attr("device"), place = self.attr("place");
  c10::Device where = place.cast<c10::Device>();  // the same
  Count in_use{self.attr("in_use")};
  bool adopts = self.attr("adopts").cast<bool>();
  StockMethod adopt{host_device, "adopt"}, synchronize{host_device, "synchronize"};
  std::optional<Pool> pool = adopt.is_used_by(device) ? std::optional(Pool{device.attr("memory")}) : std::nullopt;
};

// A device storage with the bytes of `host`, counted in `memory`. None if the device does not adopt, or has no room.
std::optional<c10::Storage> adopt(const Memory& memory, const c10::Storage& host);

inline py::object to_python(const c10::Storage& storage) {
  PyObject* const wrapped = THPStorage_Wrap(storage);
  if (!wrapped) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(wrapped);
}

}  // namespace pyboost
