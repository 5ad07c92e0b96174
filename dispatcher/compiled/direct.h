// The direct path of an ATen overload: guards, the CPU's kernel, then what the dispatcher's layers would have done.
//
// generate.py writes a struct for each overload, which these templates call `Op`. Its `kernel` gives an undefined
// tensor, or false if it writes in place, for whatever it leaves to torch, and must then have changed nothing.
#pragma once

#include <ATen/SavedTensorHooks.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>

#include "dispatcher/compiled/gil.h"
#include "dispatcher/compiled/guards.h"
#include "dispatcher/compiled/outcome.h"

namespace pyboost {

// A composite op leaves views, versions and history to the ops that it calls.
enum class Effect { kNewTensor, kView, kInPlace, kComposite };

template <class T, class... Types>
constexpr bool is_one_of = (std::is_same_v<T, Types> || ...);

// Whether `test` holds for each tensor in an argument.
template <class Arg, class Test>
bool each_tensor(const Arg& arg, const Test& test) {
  if constexpr (std::is_same_v<Arg, Tensor>) {
    return test(arg);
  } else if constexpr (std::is_same_v<Arg, std::optional<Tensor>>) {
    return !arg || !arg->defined() || test(*arg);
  } else if constexpr (is_one_of<Arg, at::TensorList, at::ITensorListRef>) {
    return std::all_of(arg.begin(), arg.end(), test);
  } else {
    return true;
  }
}

template <class... Args>
bool are_small(const Args&... args) {
  return (each_tensor(args, is_small) && ...);
}

template <class Arg>
bool is_concrete(const Arg& arg) {
  if constexpr (std::is_same_v<Arg, c10::SymInt>) {
    return !arg.is_heap_allocated();
  } else if constexpr (std::is_same_v<Arg, at::Scalar>) {
    return !arg.isSymbolic();
  } else if constexpr (std::is_same_v<Arg, c10::SymIntArrayRef>) {
    return std::all_of(arg.begin(), arg.end(), is_concrete<c10::SymInt>);
  } else if constexpr (is_one_of<Arg, std::optional<c10::SymInt>, std::optional<at::Scalar>>) {
    return !arg || is_concrete(*arg);
  } else {
    return true;
  }
}

// A kernel is given no symbolic number, so it may read them so.
inline at::IntArrayRef ints(c10::SymIntArrayRef values) { return c10::asIntArrayRefUnchecked(values); }

// g++ takes the vector's own constructor for a read of its uninitialised buffer.
inline at::DimVector copy_of_ints(c10::SymIntArrayRef values) {
  at::DimVector copy(values.size());
  std::ranges::copy(ints(values), copy.begin());
  return copy;
}

// A view that has been written to since it was made. torch makes it a new node, even for a call that then fails.
inline bool has_stale_node(const Tensor& tensor) {
  if (!autograd_meta(tensor)->is_view_) return false;
  const auto* view = static_cast<const torch::autograd::DifferentiableViewMeta*>(autograd_meta(tensor));
  return view->has_bw_view() && view->get_attr_version() != tensor._version();
}

// What the guards found of a call's tensors.
struct Inputs {
  Layers layers;
  bool require_grad = false;

  bool admit(const Tensor& tensor);
};

C10_NOINLINE inline bool Inputs::admit(const Tensor& tensor) {
  if (!is_plain(tensor) || !fits_its_storage(tensor)) return false;
  if (layers != Layers::kAutograd) return true;
  if (tensor.requires_grad()) {
    require_grad = true;
    if (has_stale_node(tensor) && c10::GradMode::is_enabled()) return false;
  }
  return !tensor.is_inference() && !may_have_tangent(tensor);  // torch has rules for the first outside its mode.
}

// Turns off the layers that a direct path stands in for, since a kernel may call other ops.
class BelowAutograd {
 public:
  BelowAutograd() { keys_.set_excluded(excluded_ | c10::autograd_dispatch_keyset_with_ADInplaceOrView); }
  ~BelowAutograd() { keys_.set_excluded(excluded_); }

 private:
  c10::impl::PODLocalDispatchKeySet& keys_ = c10::impl::raw_local_dispatch_key_set;
  const DispatchKeySet excluded_ = keys_.excluded();
};

// With view replay, a view must remember the op that made it.
inline bool replays_views() { return c10::AutogradState::get_tls_state().get_view_replay_enabled(); }

// Gives the view a `_base`, with which it shares its version and the gradient of a write.
C10_NOINLINE inline void track_view(const Tensor& base, const Tensor& view) {
  using torch::autograd::CreationMeta;
  const auto& state = c10::AutogradState::get_tls_state();
  const CreationMeta made = state.get_inference_mode() ? CreationMeta::INFERENCE_MODE
                            : state.get_grad_mode()    ? CreationMeta::DEFAULT
                                                       : CreationMeta::NO_GRAD_MODE;
  torch::autograd::as_view(base, view, /*is_bw_differentiable=*/true, /*is_fw_differentiable=*/true, nullptr, nullptr,
                           made);
}

inline bool is_done(bool written) { return written; }
inline bool is_done(const Tensor& result) { return result.defined(); }

template <class Op>
using Attempt = std::conditional_t<Op::effect == Effect::kInPlace, bool, Tensor>;

template <class First, class... Rest>
First& first_of(First& first, Rest&...) {
  return first;
}

C10_NOINLINE inline bool may_run_kernel(Layers layers, Overrides& overrides) {
  if (layers == Layers::kOthers) return Declined(Outcome::kAutocast);
  if (overrides.any(/*in_layers=*/layers != Layers::kNone)) return Declined(Outcome::kOverridden);
  return is_profiled() ? Declined(Outcome::kProfiler) : true;
}

// The call as the dispatcher would make it through `layers`, if the guards and the kernel take it.
template <class Op, auto kernel = Op::kernel, class... Args>
Attempt<Op> direct(Layers layers, const Args&... args) {
  if (!may_run_kernel(layers, Op::overrides)) return {};
  Inputs inputs{layers};
  const auto admit = [&](const Tensor& tensor) { return inputs.admit(tensor); };
  if (!((each_tensor(args, admit) && is_concrete(args)) && ...)) return outcome = Outcome::kTensor, Attempt<Op>();
  if constexpr (Op::effect == Effect::kComposite) {
    Tensor result = kernel(args...);
    if (!result.defined()) outcome = Outcome::kNoKernel;
    return result;
  }

  // torch saves tensors before its kernel runs. Only a write or a hook could tell that this does so afterwards.
  const bool records = Op::is_differentiable && inputs.require_grad && c10::GradMode::is_enabled();
  if ((records && (!Op::can_record || at::SavedTensorDefaultHooks::get_hooks())) ||
      (Op::effect == Effect::kView && replays_views())) {
    return outcome = Outcome::kHistory, Attempt<Op>();
  }

  Attempt<Op> result = (BelowAutograd(), kernel(args...));
  if (!is_done(result)) {
    outcome = Outcome::kKernelDeclined;
  } else if (layers != Layers::kNone) {
    if constexpr (Op::effect == Effect::kInPlace) first_of(args...).unsafeGetTensorImpl()->bump_version();
    if constexpr (Op::effect == Effect::kView) track_view(first_of(args...), result);
    if constexpr (Op::can_record) {
      if (records) Op::record(result, args...);
    }
  }
  return result;
}

// A call through torch's dispatcher, without the GIL as torch makes it.
template <class Result, class... Params>
C10_NOINLINE Result dispatched(Result (*function)(Params...), std::type_identity_t<Params>... args) {
  if (!holds_gil()) return function(args...);
  const auto hold = []<class Arg>(const Arg& arg) {
    if constexpr (std::is_same_v<Arg, Tensor>) return arg;
    if constexpr (!std::is_same_v<Arg, Tensor>) return nullptr;
  };
  [[maybe_unused]] const std::tuple held{hold(args)...};
  const Outcome why = outcome;  // The inner calls have reasons of their own.
  Result result = without_gil([&]() -> Result { return function(args...); });
  outcome = why;
  return result;
}

// What a call returns after an attempt that was taken.
template <class Op, class... Args>
decltype(auto) result_of(Attempt<Op>& attempt, Args&... args) {
  if constexpr (Op::effect == Effect::kInPlace) {
    return first_of(args...);
  } else {
    return Tensor(std::move(attempt));
  }
}

template <class Op, class... Args>
decltype(auto) direct_or_dispatched(Args&... args) {
  if (auto attempt = Op::attempt(layers(), args...); is_done(attempt)) return result_of<Op>(attempt, args...);
  return dispatched(Op::Aten::call, args...);
}

}  // namespace pyboost
