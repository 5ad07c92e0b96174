// An entry: the function that a route calls in place of a built-in customize function.
//
// It has three ways to go. It may do the work directly, if the guards allow. It may call ATen, which serves autograd,
// odd layouts and torch's other devices. Or it may decline, and the generated function goes on as if there were no
// core. What it throws reaches Python as torch's own exception would, and diagnose.py words it.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "dispatcher/compiled/arguments.h"
#include "dispatcher/compiled/gil.h"
#include "dispatcher/compiled/guards.h"

namespace pyboost {

// The keys of a strided tensor on one of the devices that route.py may give an entry.
inline std::optional<DispatchKeySet> keys_of(at::Device device) {
  if (device.is_cpu()) return strided_keys(BackendComponent::CPUBit);
  if (device.is_cuda()) return strided_keys(BackendComponent::CUDABit);
  if (device.is_meta()) return strided_keys(BackendComponent::MetaBit);
  return {};
}

struct Call {
  PyObject* const* args;  // all of the op's, in order
  DispatchKeySet keys;    // those that a tensor may have: they name the devices whose route is the built-in one

  // The tensor, unless it is a subclass, is not strided, or is on another device.
  const Tensor* tensor(PyObject* object) const { return tensor_in(object, keys); }

  bool serves(at::Device device) const {
    const auto theirs = keys_of(device);
    return theirs && is_within(*theirs, keys);
  }
};

inline double large_from = 0;  // entries.py has the figure, and the reason.

inline bool is_large_off_cpu(const Tensor& input, double elements) { return !input.is_cpu() && elements >= large_from; }

// Returns a new reference, or kDeclined.
using Serve = std::function<PyObject*(const Call&)>;

py::object make_entry(Serve serve, size_t arity, const py::tuple& devices);

// A global of this type gives an op an entry of its own.
struct OwnEntry {
  static inline std::map<std::string, Serve> all;

  OwnEntry(const char* op, Serve serve) { all.emplace(op, std::move(serve)); }
};

}  // namespace pyboost
