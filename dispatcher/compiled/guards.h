// What must hold before a call may skip Python, and before it may skip torch's dispatcher too.
//
// Key sets are compared whole, so a key that a later torch adds turns a short cut off.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/variable.h>

#include "dispatcher/compiled/overrides.h"

namespace pyboost {

using at::Tensor;
using c10::BackendComponent;
using c10::DispatchKey;
using c10::DispatchKeySet;

inline bool is_within(DispatchKeySet keys, DispatchKeySet allowed) { return (keys | allowed) == allowed; }

constexpr DispatchKeySet kLazyKeys{DispatchKey::Conjugate, DispatchKey::Negative};
constexpr DispatchKeySet kInferenceKeys{DispatchKey::CPU, DispatchKey::AutocastCPU};
constexpr DispatchKeySet kUsualKeys =
    kInferenceKeys | DispatchKeySet{DispatchKey::ADInplaceOrView, DispatchKey::AutogradCPU};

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

inline bool is_profiled() { return at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION).has_value(); }

// Which of the dispatcher's layers a call from this thread would pass through on its way to the CPU's kernel.
enum class Layers {
  kAutograd,  // autograd's, and the one that tracks views and versions
  kViews,     // only the second: this is inference mode
  kNone,      // Another op's kernel is calling.
  kOthers,    // a mode's, a transform's or autocast's
};

inline Layers layers() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  constexpr DispatchKeySet kOtherAutocasts = c10::default_excluded_set - DispatchKeySet(DispatchKey::AutocastCPU);
  const DispatchKeySet off = keys.excluded_ | kOtherAutocasts;
  if (!is_within(keys.included_, c10::default_included_set)) return Layers::kOthers;
  if (off == (c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView)) return Layers::kNone;
  if (keys.included_ == c10::default_included_set) {
    return off == c10::default_excluded_set ? Layers::kAutograd : Layers::kOthers;
  }
  return off == (c10::default_excluded_set | c10::autograd_dispatch_keyset) ? Layers::kViews : Layers::kOthers;
}

inline bool may_skip_dispatcher(Overrides& overrides) {
  return layers() != Layers::kOthers && !overrides.any() && !is_profiled();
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
  if (tensor.key_set() != kUsualKeys && tensor.key_set() != kInferenceKeys) return false;
  // Tracers leave tensors behind that have these keys, and a symbol for their own size or for their storage's.
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return !impl.has_symbolic_sizes_strides() && impl.numel() > 0 && impl.unsafe_storage() &&
         !impl.unsafe_storage().sym_nbytes().is_heap_allocated();
}

inline torch::autograd::AutogradMeta* autograd_meta(const Tensor& tensor) {
  return static_cast<torch::autograd::AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
}

inline bool needs_grad(const Tensor& tensor) { return tensor.requires_grad() && c10::GradMode::is_enabled(); }

// Otherwise ATen would write to an inference tensor first, and complain afterwards.
inline bool may_write(const Tensor& tensor) { return !tensor.is_inference() || c10::InferenceMode::is_enabled(); }

// A view gains a tangent when its base does.
inline bool may_have_tangent(const Tensor& tensor) {
  const auto* meta = autograd_meta(tensor);
  if (!meta || meta->fw_grad_ || !meta->is_view_) return meta && meta->fw_grad_;
  const auto* view = static_cast<const torch::autograd::DifferentiableViewMeta*>(meta);
  return view->has_fw_view() && may_have_tangent(view->get_forward_view().base_);
}

// A plain tensor that autograd follows in neither direction.
inline bool is_untracked(const Tensor& tensor) {
  return is_plain(tensor) && !may_have_tangent(tensor) && !needs_grad(tensor);
}

// Makes a negative index count from the end. False if it is out of range.
inline bool wrap(int64_t& index, int64_t count) {
  if (index < 0) index += count;
  return 0 <= index && index < count;
}

// torch gives fewer elements than this to one thread, and is done with them too soon for another to use the GIL.
constexpr int64_t kSmallElements = 32768;

inline bool is_small(const Tensor& tensor) { return tensor.numel() < kSmallElements; }

// An op on such tensors is over before another thread could use the GIL, unless other arguments set its size.
inline bool is_tiny(const Tensor& tensor) { return tensor.numel() <= 256; }

// ATen copies and fills these on the CPU in every release. Quantized and narrower types are left to it.
inline bool is_common_dtype(at::ScalarType dtype) {
  return dtype <= at::kDouble || dtype == at::kBool || dtype == at::kBFloat16 || dtype == at::kComplexFloat ||
         dtype == at::kComplexDouble;
}

}  // namespace pyboost
