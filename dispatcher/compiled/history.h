// Lets a direct path serve a call that needs a gradient, without knowing how torch records one.
//
// torch's own autograd kernel runs, and makes the node that it always does. But it is told that the backend is
// PrivateUse3, a key kept for experiments, whose kernel for the op only hands over the output that is there already.
#pragma once

#include <c10/core/InferenceMode.h>
#include <torch/library.h>

#include <utility>

#include "dispatcher/compiled/entry.h"

namespace pyboost {

inline thread_local Tensor* ready_output = nullptr;

inline void hand_over_output(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  TORCH_CHECK(ready_output && ready_output->defined(), "pyboost uses the key PrivateUse3 of ", op.operator_name(),
              "; to use it for a device, set PYBOOST_CORE=python");
  torch::jit::drop(*stack, op.schema().arguments().size());
  stack->emplace_back(std::move(*ready_output));
}

// The library is never freed, which would remove the kernel.
inline torch::Library* register_hand_over(const std::string& op) {
  auto* library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::PrivateUse3, __FILE__, __LINE__);
  return &library->impl(op.c_str(), torch::CppFunction::makeFromBoxedFunction<hand_over_output>());
}

// `output` holds what ATen's `Op` gives for `args`, whose tensors are all primal.
template <class Op, class... Args>
Tensor with_history(Tensor output, const Args&... args) {
  const auto is_followed = []<class Arg>(const Arg& arg) {
    if constexpr (std::is_same_v<Arg, Tensor>) return needs_grad(arg);
    return false;
  };
  if (!(is_followed(args) || ...) || c10::InferenceMode::is_enabled()) return output;

  [[maybe_unused]] static const auto* const library =
      register_hand_over(toString(c10::OperatorName(Op::name, Op::overload_name)));
  struct Offer {
    Tensor* const outer;  // A hook on saved tensors may make calls of its own.
    ~Offer() { ready_output = outer; }
  } const offer{std::exchange(ready_output, &output)};
  constexpr DispatchKeySet kKeys{DispatchKey::AutogradPrivateUse3, DispatchKey::PrivateUse3};
  return without_gil([kKeys, args...] { return Op::redispatch(kKeys, args...); });
}

}  // namespace pyboost
