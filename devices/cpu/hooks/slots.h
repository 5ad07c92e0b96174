// Gives torch's C++ the direct paths too: composite ops, derivatives and whatever else calls the dispatcher.
#pragma once

#include "dispatcher/compiled/direct.h"

namespace pyboost {

// One of torch's kernels, whose function for calls from C++ can be ours. torch checks that its table agrees with what
// was registered, so both change, for every key that the kernel serves.
class Slot {
 public:
  Slot(const std::string& op, DispatchKey key, void* ours, bool takes_symints)
      : op_(find_op(op)), key_(key), ours_(ours), takes_symints_(takes_symints) {}

  void install() {
    if (!registered_) {
      c10::KernelFunction& kernel = registered_kernel(op_, key_);
      if (!function_of(kernel) || !is_torchs_kernel(op_, key_)) return;  // A fallback has no such function.
      torchs_ = *(registered_ = &kernel);
    }
    replace(function_of(torchs_), ours_);
  }

  void remove() {
    if (registered_) replace(ours_, function_of(torchs_));
  }

  template <class Result, class... Params>
  C10_NOINLINE Result call_torchs(DispatchKeySet keys, Params... args) const {
    return torchs_.call<Result, Params...>(op_, keys, std::forward<Params>(args)...);
  }

 private:
  void*& function_of(c10::KernelFunction& kernel) const { return unboxed_function(kernel, takes_symints_); }

  void replace(void* old, void* function) {
    function_of(*registered_) = function;
    for (c10::KernelFunction& entry : table_of(op_)) {
      if (function_of(entry) == old && boxed_function(entry) == boxed_function(torchs_)) function_of(entry) = function;
    }
  }

  c10::OperatorHandle op_;
  DispatchKey key_;
  void* ours_;
  bool takes_symints_;
  c10::KernelFunction* registered_ = nullptr;
  c10::KernelFunction torchs_;  // as it was
};

// The layers that a call which has come as far as `key` has yet to pass through, if they are the usual ones.
C10_NOINLINE inline Layers layers_left(DispatchKey key, DispatchKeySet keys) {
  if (!is_within(keys, kUsualKeys | c10::default_included_set)) return Layers::kOthers;
  const Layers all = layers();
  if (key == DispatchKey::AutogradCPU) return all == Layers::kAutograd ? all : Layers::kOthers;
  // With autograd still on, the ops that torch's kernel calls would be recorded, or would count as writes.
  return all == Layers::kNone || all == Layers::kViews ? Layers::kNone : Layers::kOthers;
}

template <class Op, DispatchKey key, class Schema = typename Op::Aten::schema>
struct SlotOf;

template <class Op, DispatchKey key, class Result, class... Params>
struct SlotOf<Op, key, Result(Params...)> {
  static inline Slot* slot = nullptr;  // It is never freed, since threads outlive this library's globals.

  static Result kernel(c10::OperatorKernel*, DispatchKeySet keys, Params... args) {
    if (auto attempt = Op::attempt(layers_left(key, keys), args...); is_done(attempt)) {
      return result_of<Op>(attempt, args...);
    }
    return slot->call_torchs<Result, Params...>(keys, std::forward<Params>(args)...);
  }

  static Slot* make() {
    const std::string name = toString(c10::OperatorName(Op::Aten::name, Op::Aten::overload_name));
    return slot = new Slot(name, key, reinterpret_cast<void*>(kernel), (c10::has_symint<Params>::value || ...));
  }
};

struct Slots {
  static inline std::vector<Slot*> all;

  template <class Op>
  static bool add() {
    all.insert(all.end(), {SlotOf<Op, DispatchKey::AutogradCPU>::make(), SlotOf<Op, DispatchKey::CPU>::make()});
    return true;
  }
};

}  // namespace pyboost
