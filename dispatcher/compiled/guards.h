// What must hold before a call may skip Python, and before it may skip torch's dispatcher too.
//
// Key sets are compared whole, so a key that a later torch adds turns a short cut off.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "dispatcher/compiled/overrides.h"

namespace pyboost {

using at::Tensor;
using c10::BackendComponent;
using c10::DispatchKey;
using c10::DispatchKeySet;

inline bool is_within(DispatchKeySet keys, DispatchKeySet allowed) { return (keys | allowed) == allowed; }

constexpr DispatchKeySet kLazyKeys{DispatchKey::Conjugate, DispatchKey::Negative};

// The keys of an ordinary strided tensor. An inference tensor has fewer.
inline DispatchKeySet strided_keys(BackendComponent backend) {
  return DispatchKeySet(DispatchKey::Dense) | DispatchKeySet(backend) |
         c10::getAutogradRelatedKeySetFromBackend(backend) | c10::getAutocastRelatedKeySetFromBackend(backend);
}

// A mode, a tracer or a transform is on. It must see the very calls that the Python function makes.
inline bool is_traced() {
  return at::impl::torch_function_mode_enabled() ||
         !is_within(c10::impl::tls_local_dispatch_key_set().included_, c10::default_included_set);
}

// In a thread that is not traced: the kernels are torch's own, no profiler listens, and no key is off but those that
// inference mode turns off. Autocast may be on, since torch has no rule for an op with a direct path.
inline bool may_skip_dispatcher(Overrides& overrides) {
  const auto keys = c10::impl::tls_local_dispatch_key_set();
  const DispatchKeySet off = keys.excluded_ | c10::default_excluded_set;
  const bool is_usual = keys.included_ == c10::default_included_set
                            ? off == c10::default_excluded_set
                            : off == (c10::default_excluded_set | c10::autograd_dispatch_keyset);
  return is_usual && !overrides.any() && !at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION);
}

// False once a storage has been shrunk under its tensor. Most of ATen's kernels would read it all the same.
inline bool fits_its_storage(const Tensor& tensor) {
  if (tensor.numel() == 0) return true;
  int64_t last = tensor.numel() - 1;
  if (!tensor.is_contiguous()) {
    last = 0;
    for (int64_t axis = 0; axis < tensor.dim(); ++axis) last += (tensor.sizes()[axis] - 1) * tensor.strides()[axis];
  }
  return (tensor.storage_offset() + last + 1) * tensor.itemsize() <= tensor.storage().nbytes();
}

// dispatcher/call/diagnose.py words this error.
inline void check_storage(const Tensor& tensor) { TORCH_CHECK(fits_its_storage(tensor), "a storage is too small"); }

// A strided CPU tensor with some elements, whose values are those in its memory.
inline bool is_plain(const Tensor& tensor) {
  constexpr DispatchKeySet kInference{DispatchKey::CPU, DispatchKey::AutocastCPU};
  constexpr DispatchKeySet kUsual = kInference | DispatchKeySet{DispatchKey::ADInplaceOrView, DispatchKey::AutogradCPU};
  return (tensor.key_set() == kUsual || tensor.key_set() == kInference) && tensor.numel() > 0;
}

// A view can gain either derivative from its base, so these ask the methods.
inline bool needs_grad(const Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->autograd_meta() && tensor.requires_grad() && c10::GradMode::is_enabled();
}

inline bool has_tangent(const Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->autograd_meta() && tensor._fw_grad(/*level=*/0).defined();
}

inline bool is_primal(const Tensor& tensor) { return is_plain(tensor) && !has_tangent(tensor); }

// A plain tensor that autograd follows in neither direction.
inline bool is_untracked(const Tensor& tensor) { return is_primal(tensor) && !needs_grad(tensor); }

// An op on such tensors is over before another thread could use the GIL, unless its other arguments set its size.
inline bool is_tiny(const Tensor& tensor) { return tensor.numel() <= 256; }

// ATen copies and fills these on the CPU in every release. Quantized and narrower types are left to it.
inline bool is_common_dtype(at::ScalarType dtype) {
  return dtype <= at::kDouble || dtype == at::kBool || dtype == at::kBFloat16 || dtype == at::kComplexFloat ||
         dtype == at::kComplexDouble;
}

}  // namespace pyboost
