// Notices a kernel that someone has registered over torch's own, since a direct path would go round it.
//
// The dispatcher tells nobody of a registration, and asking it who made a kernel takes longer than a small op does. So
// this keeps a copy of the entries in the op's dispatch table that a plain CPU tensor passes through, and asks again
// only when one of them differs from its copy. The GIL guards the copies.
#pragma once

#include <array>
#include <cstring>
#include <vector>

#include "dispatcher/compiled/aten.h"

namespace pyboost {
struct TableReader;
}

// The table is private, but every TypedOperatorHandle is a friend.
template <>
class c10::TypedOperatorHandle<pyboost::TableReader> {
 public:
  static const KernelFunction& entry(const OperatorHandle& op, DispatchKey key) {
    return op.operatorDef_->op.lookup(DispatchKeySet(key));
  }
};

namespace pyboost {

class Overrides {
 public:
  explicit Overrides(std::initializer_list<std::string> ops) {
    using Key = c10::DispatchKey;
    for (const std::string& name : ops) {
      const c10::OperatorHandle op = find_op(name);
      for (const auto key : {Key::AutocastCPU, Key::AutogradCPU, Key::ADInplaceOrView, Key::BackendSelect, Key::CPU}) {
        slots_.push_back({op, key, &c10::TypedOperatorHandle<TableReader>::entry(op, key)});
      }
    }
  }

  bool any() {
    for (Slot& slot : slots_) {
      if (std::memcmp(slot.entry, slot.copy.data(), slot.copy.size())) ask(slot);
      if (slot.is_overridden) return true;
    }
    return false;
  }

 private:
  struct Slot {
    c10::OperatorHandle op;
    c10::DispatchKey key;
    const void* entry;
    std::array<char, sizeof(c10::BoxedKernel)> copy{};  // An entry begins with the kernel's object and its function.
    bool is_overridden = false;
  };

  // A kernel knows the source file that registered it.
  static void ask(Slot& slot) {
    const std::string source = slot.op.getComputedKernelForDispatchKey(slot.key).debug();
    slot.is_overridden = source.find("aten/src/ATen/") == source.npos && source.find("torch/csrc/") == source.npos;
    std::memcpy(slot.copy.data(), slot.entry, slot.copy.size());
  }

  std::vector<Slot> slots_;
};

}  // namespace pyboost
