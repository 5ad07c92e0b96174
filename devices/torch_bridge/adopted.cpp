// See adopted.h.
#include "devices/torch_bridge/adopted.h"

#include <torch/csrc/Storage.h>

#include <map>

#include "dispatcher/compiled/module.h"

namespace pyboost {
namespace {

struct Adoption {
  const Memory& memory;
  py::object buffer, host;  // what `Device.adopt` returned, and what it was given
  int64_t nbytes;
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
};

// By address. It is never destroyed, since a tensor may outlive this library's globals.
auto& adoptions = *new std::map<char*, Adoption>;

// `Count.add` and `Count.note_peak` of counts.py, without running Python.
void count_bytes(const Memory& memory, int64_t change) {
  PyObject* const pending = memory.pending.ptr();
  if (const Py_ssize_t size = PyList_GET_SIZE(pending)) {
    for (Py_ssize_t i = 0; i < size; ++i) memory.settled += PyLong_AsLongLong(PyList_GET_ITEM(pending, i));
    PyList_SetSlice(pending, 0, size, nullptr);
  }
  memory.settled += change;
  memory.peak = std::max(memory.peak, memory.settled);
}

void end_adoption(void* address) {
  if (!Py_IsInitialized()) return;
  const WithGil gil;
  const py::error_scope pending;  // A tensor may die while an exception is on its way.
  // Dropping the buffer can run Python, and so other threads. It must be out of the map by then.
  const auto ended = adoptions.extract(static_cast<char*>(address));
  count_bytes(ended.mapped().memory, -ended.mapped().nbytes);
}

// If an adoption holds `address`, calls `take(storage, buffer, host's storage)`. Once that returns, Python is the
// owner.
void hand_over(uintptr_t address, const py::function& take) {
  auto found = adoptions.upper_bound(reinterpret_cast<char*>(address));
  if (found == adoptions.begin()) return;
  const auto [start, adoption] = *--found;
  const c10::Storage storage(adoption.storage.lock());
  if (!storage || address - reinterpret_cast<uintptr_t>(start) >= uintptr_t(adoption.nbytes)) return;
  take(py::reinterpret_steal<py::object>(THPStorage_Wrap(storage)), adoption.buffer, adoption.host);
  storage.set_data_ptr({start, kPlace});
}

const Binding hand_over_binding([](py::module_& module) { module.def("hand_over", hand_over); });

}  // namespace

std::optional<c10::Storage> adopt(const Memory& memory, py::handle host) {
  static const py::handle method = interned("adopt");
  const c10::Storage& bytes = THPStorage_Unpack(host.ptr());
  const int64_t nbytes = bytes.nbytes();
  if (nbytes == 0 || !memory.adopts) return {};
  py::object buffer = call_method(memory.device, method, host);
  if (!buffer) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw py::error_already_set();
    PyErr_Clear();  // Python tries again, and words the error.
    return {};
  }
  char* address = static_cast<char*>(bytes.mutable_data());
  if (adoptions.count(address)) return {};  // The CPU's kernel gave the same memory twice.
  c10::Storage storage({}, nbytes, {address, address, end_adoption, kPlace});
  adoptions.emplace(address, Adoption{memory, std::move(buffer), py::reinterpret_borrow<py::object>(host), nbytes,
                                      storage.getWeakStorageImpl()});
  count_bytes(memory, nbytes);
  return storage;
}

}  // namespace pyboost
