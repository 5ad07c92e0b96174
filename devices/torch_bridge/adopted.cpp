// See adopted.h.
#include "devices/torch_bridge/adopted.h"

#include <map>

#include "dispatcher/compiled/module.h"

namespace pyboost {
namespace {

struct Adoption {
  const Memory& memory;
  c10::Storage host;
  py::object buffer;  // What `Device.adopt` returned. With none, the bytes are counted in the pool from here.
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  int64_t nbytes = host.nbytes();

  void count(int64_t amount) const {
    memory.in_use.add(amount);
    if (!buffer) memory.pool->in_use.add(amount);
  }
};

// By address. It is never destroyed, since a tensor may outlive this library's globals.
auto& adoptions = *new std::map<char*, Adoption>;

bool has_room(const Pool& pool, int64_t nbytes) {
  static const py::handle capacity = interned("capacity");
  return pool.in_use.total() + nbytes <= pool.self.attr(capacity).cast<double>();
}

void end_adoption(void* address) {
  if (!Py_IsInitialized()) return;
  const WithGil gil;
  const py::error_scope pending;  // A tensor may die while an exception is on its way.
  // Dropping the buffer can run Python, and so other threads. It must be out of the map by then.
  const auto ended = adoptions.extract(static_cast<char*>(address));
  ended.mapped().count(-ended.mapped().nbytes);
}

// If an adoption holds `address`, calls `take(storage, buffer, host's storage)`. Once that returns, Python is the
// owner.
void hand_over(uintptr_t address, const py::function& take) {
  auto found = adoptions.upper_bound(reinterpret_cast<char*>(address));
  if (found == adoptions.begin()) return;
  const auto [start, adoption] = *--found;
  const c10::Storage storage(adoption.storage.lock());
  if (!storage || address - reinterpret_cast<uintptr_t>(start) >= uintptr_t(adoption.nbytes)) return;
  const py::object host = to_python(adoption.host);
  take(to_python(storage), adoption.buffer ? adoption.buffer : adoption.memory.pool->self.attr("take_over")(host),
       host);
  storage.set_data_ptr({start, adoption.memory.where});
}

// A contiguous tensor whose storage is empty. torch's own function for that knows only index 0.
at::Tensor without_memory(c10::Device place, const std::vector<int64_t>& shape, at::ScalarType dtype) {
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(c10::Storage({}, 0, {nullptr, place}),
                                                         c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                                         c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
  return tensor;
}

const Binding adopted_binding([](py::module_& module) {
  module.def("hand_over", hand_over);
  module.def("without_memory", without_memory);
});

}  // namespace

int64_t Count::total() const {
  if (const Py_ssize_t size = PyList_GET_SIZE(pending_.ptr())) {
    for (const py::handle amount : pending_) settled_ += PyLong_AsLongLong(amount.ptr());
    PyList_SetSlice(pending_.ptr(), 0, size, nullptr);
  }
  return settled_;
}

void Count::add(int64_t amount) const {
  settled_ = total() + amount;
  peak_ = std::max(peak_, settled_);
}

std::optional<c10::Storage> adopt(const Memory& memory, const c10::Storage& host) {
  const int64_t nbytes = host.nbytes();
  if (nbytes == 0 || !memory.adopts) return {};
  py::object buffer;
  if (memory.pool && memory.adopt.is_used_by(memory.device)) {
    if (!has_room(*memory.pool, nbytes)) return {};
  } else if (!(buffer = call_method(memory.device, memory.adopt.name, to_python(host)))) {
    const bool is_full = PyErr_ExceptionMatches(PyExc_MemoryError) || PyErr_ExceptionMatches(PyExc_OverflowError);
    if (!is_full) throw py::error_already_set();
    PyErr_Clear();  // Python tries again, and words the error.
    return {};
  }
  char* address = static_cast<char*>(host.mutable_data());
  if (adoptions.count(address)) return {};  // The CPU's kernel gave the same memory twice.
  c10::Storage storage({}, nbytes, {address, address, end_adoption, memory.where});
  const auto [entry, _] =
      adoptions.emplace(address, Adoption{memory, host, std::move(buffer), storage.getWeakStorageImpl()});
  entry->second.count(nbytes);
  return storage;
}

}  // namespace pyboost
