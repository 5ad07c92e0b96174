// Notices a kernel that someone has registered over torch's own, since a direct path would go round it.
//
// The dispatcher tells nobody of a registration, and asking it who made a kernel takes longer than a small op does. So
// this watches the entries of the dispatch table that a plain CPU tensor passes through, and asks only about a kernel
// that it has not seen there before.
#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "dispatcher/compiled/private.h"

namespace pyboost {

// For a name such as "aten::neg" or "aten::add.Tensor".
inline c10::OperatorHandle find_op(const std::string& name) {
  const size_t dot = name.find('.');
  const std::string packet = name.substr(0, dot), overload = dot == name.npos ? "" : name.substr(dot + 1);
  return c10::Dispatcher::singleton().findSchemaOrThrow(packet.c_str(), overload.c_str());
}

// A kernel knows the source file that registered it.
inline bool is_torchs_kernel(const c10::OperatorHandle& op, c10::DispatchKey key) {
  static std::mutex mutex;  // Asking leaves a token in the kernel.
  const std::lock_guard lock(mutex);
  const std::string source = op.getComputedKernelForDispatchKey(key).debug();
  return source.find("aten/src/ATen/") != source.npos || source.find("torch/csrc/") != source.npos;
}

class Overrides {
 public:
  // `ops` are called from above autograd, and `inner` are those that torch's kernels for them call in turn.
  Overrides(std::initializer_list<const char*> ops, std::initializer_list<const char*> inner) {
    using Key = c10::DispatchKey;
    for (const char* name : ops) watch(name, Key::AutogradCPU), watch(name, Key::ADInplaceOrView);
    layer_count_ = slots_.size();
    for (const char* name : ops) watch(name, Key::BackendSelect), watch(name, Key::CPU);
    for (const char* name : inner) watch(name, Key::CPU);
  }

  // A call from another op's kernel passes through none of the layers.
  bool any(bool in_layers = true) {
    for (size_t index = in_layers ? 0 : layer_count_; index < slots_.size(); ++index) {
      Slot& slot = slots_[index];
      if (*slot.kernel != std::atomic_ref(slot.torchs).load(std::memory_order_relaxed) && is_foreign(index))
        return true;
    }
    return false;
  }

 private:
  using Function = c10::BoxedKernel::InternalBoxedKernelFunction*;

  struct Slot {
    const Function* kernel;
    Function torchs;  // the last of torch's that was seen there
  };

  // What is seldom read of a slot is kept apart, since every call walks the rest.
  struct Place {
    Function foreign;
    c10::OperatorHandle op;
    c10::DispatchKey key;
  };

  void watch(const char* name, c10::DispatchKey key) {
    const c10::OperatorHandle op = find_op(name);
    slots_.push_back({&boxed_function(table_entry(op, key)), nullptr});
    places_.push_back({nullptr, op, key});
  }

  C10_NOINLINE bool is_foreign(size_t index) {
    const Function kernel = *slots_[index].kernel;
    Place& place = places_[index];
    if (kernel == std::atomic_ref(place.foreign)) return true;
    const bool is_torchs = is_torchs_kernel(place.op, place.key);
    std::atomic_ref(is_torchs ? slots_[index].torchs : place.foreign).store(kernel);
    return !is_torchs;
  }

  size_t layer_count_;
  c10::SmallVector<Slot, 6> slots_;
  std::vector<Place> places_;
};

}  // namespace pyboost
