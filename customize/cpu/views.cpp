// The entries of Reshape and Meshgrid.
#include <ATen/TensorUtils.h>
#include <ATen/ops/meshgrid.h>
#include <ATen/ops/reshape.h>
#include <c10/core/AutogradState.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>

#include "devices/cpu/output.h"

namespace pyboost {
namespace {

Overrides reshape_overrides{"aten::reshape", "aten::view", "aten::_reshape_alias"};
Overrides meshgrid_overrides{"aten::meshgrid.indexing", "aten::view", "aten::expand"};

// With view replay, a view must remember the op that made it.
bool may_make_views(Overrides& overrides) {
  return may_skip_dispatcher(overrides) && !c10::AutogradState::get_tls_state().get_view_replay_enabled();
}

// A view that autograd knows of: it has a `_base`, shares the version counter, and passes on the gradient of a write.
Tensor view_of(const Tensor& base, at::IntArrayRef shape, at::IntArrayRef strides) {
  using torch::autograd::CreationMeta;
  const Tensor view = at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, c10::Storage(base.storage()),
                                                               base.key_set(), base.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(shape, strides, base.storage_offset());
  const CreationMeta made = c10::InferenceMode::is_enabled() ? CreationMeta::INFERENCE_MODE
                            : c10::GradMode::is_enabled()    ? CreationMeta::DEFAULT
                                                             : CreationMeta::NO_GRAD_MODE;
  return torch::autograd::as_view(base, view, /*is_bw_differentiable=*/true, /*is_fw_differentiable=*/true, nullptr,
                                  nullptr, made);
}

// Works out the -1 in a shape for `count` elements. False if the shape does not fit them.
bool complete(Ints& shape, int64_t count) {
  const auto unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown == shape.end()) return count_elements(shape) == count;
  *unknown = 1;
  const auto known = count_elements(shape);
  const bool fits = known && count % *known == 0;
  *unknown = fits ? count / *known : -1;
  return fits;
}

PyObject* reshape(const Call& call) {
  const Tensor* input = call.tensor(call.args[0]);
  auto shape = read_ints(call.args[1]);
  if (!input || !shape) return kDeclined;
  if (is_untracked(*input) && may_make_views(reshape_overrides) && complete(*shape, input->numel())) {
    const auto strides = at::detail::computeStride(input->sizes(), input->strides(), *shape);
    if (strides) return THPVariable_Wrap(view_of(*input, *shape, *strides));
  }
  if (!input->is_contiguous()) {
    check_storage(*input);                                                  // It may be copied.
  } else if (is_plain(*input) && may_skip_dispatcher(reshape_overrides)) {  // ATen's reshape would only make this call.
    return THPVariable_Wrap(without_gil([&, input = *input] { return input.view(*shape); }));
  }
  return THPVariable_Wrap(without_gil([&, input = *input] { return at::reshape(input, *shape); }));
}

// Whether the indexing is "xy", whose id is 1, rather than "ij", whose id is 0.
std::optional<bool> read_xy(PyObject* object) {
  if (const auto id = read_int(object)) return *id == 0 || *id == 1 ? std::optional(*id == 1) : std::nullopt;
  if (!PyUnicode_CheckExact(object = unboxed(object))) return {};
  if (PyUnicode_CompareWithASCIIString(object, "ij") == 0) return false;
  if (PyUnicode_CompareWithASCIIString(object, "xy") == 0) return true;
  return {};
}

// None if ATen must make them.
std::vector<Tensor> grids_of(at::TensorList inputs, bool xy) {
  const auto axis_of = [&](size_t index) { return xy && inputs.size() > 1 && index < 2 ? 1 - index : index; };
  Ints shape(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    const bool is_vector = input.dim() == 1 && input.numel() > 1;  // An extent of 1 keeps a stride that is not 0.
    if (!is_vector || !is_untracked(input) || !fits_its_storage(input) || input.dtype() != inputs[0].dtype()) return {};
    shape[axis_of(index)] = input.numel();
  }
  if (!count_elements(shape) || !may_make_views(meshgrid_overrides)) return {};
  std::vector<Tensor> grids;
  grids.reserve(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    Ints strides(inputs.size(), 0);
    strides[axis_of(index)] = inputs[index].strides()[0];
    grids.push_back(view_of(inputs[index], shape, strides));
  }
  return grids;
}

PyObject* meshgrid(const Call& call) {
  const auto items = read_items(call.args[0]);
  const auto xy = read_xy(call.args[1]);
  if (!items || items->empty() || !xy) return kDeclined;
  c10::SmallVector<Tensor, 4> inputs;
  for (PyObject* item : *items) {
    const Tensor* input = call.tensor(item);
    if (!input || (!inputs.empty() && input->device() != inputs[0].device())) return kDeclined;
    inputs.push_back(*input);
  }
  std::vector<Tensor> grids = grids_of(inputs, *xy);
  if (grids.empty()) grids = without_gil([&] { return at::meshgrid(inputs, *xy ? "xy" : "ij"); });
  return tuple_of(grids, [](Tensor& grid) { return THPVariable_Wrap(std::move(grid)); });
}

const OwnEntry reshape_entry("Reshape", reshape), meshgrid_entry("Meshgrid", meshgrid);

}  // namespace
}  // namespace pyboost
