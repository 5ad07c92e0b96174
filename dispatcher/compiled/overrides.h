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
    for (const char* name : ops) {
      for (const Key key : {Key::AutogradCPU, Key::ADInplaceOrView, Key::BackendSelect, Key::CPU}) watch(name, key);
    }
    for (const char* name : inner) watch(name, Key::CPU);
  }

  bool any() {
    for (Slot& slot : slots_) {
      const Function kernel = *slot.kernel;
      if (kernel != std::atomic_ref(slot.torchs).load(std::memory_order_relaxed) && is_foreign(slot)) return true;
    }
    return false;
  }

 private:
  using Function = c10::BoxedKernel::InternalBoxedKernelFunction*;

  struct Slot {
    const Function* kernel;
    Function torchs, foreign;  // the last of each sort that was seen there
    c10::OperatorHandle op;
    c10::DispatchKey key;
  };

  void watch(const char* name, c10::DispatchKey key) {
    const c10::OperatorHandle op = find_op(name);
    slots_.push_back({&boxed_function(table_entry(op, key)), nullptr, nullptr, op, key});
  }

  C10_NOINLINE static bool is_foreign(Slot& slot) {
    const Function kernel = *slot.kernel;
    if (kernel == std::atomic_ref(slot.foreign)) return true;
    const bool is_torchs = is_torchs_kernel(slot.op, slot.key);
    std::atomic_ref(is_torchs ? slot.torchs : slot.foreign).store(kernel);
    return !is_torchs;
  }

  std::vector<Slot> slots_;
};

}  // namespace pyboost
