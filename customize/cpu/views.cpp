// The entries of Reshape and Meshgrid.
#include <ATen/ops/meshgrid.h>
#include <ATen/ops/reshape_ops.h>

#include "customize/cpu/views.h"
#include "dispatcher/compiled/entry.h"
#include "generated/aten.h"

namespace pyboost {
namespace {

Overrides reshape_overrides{{"aten::reshape", "aten::_reshape_alias"}, {}};
Overrides meshgrid_overrides{{"aten::meshgrid.indexing", "aten::view", "aten::expand"}, {}};

PyObject* reshape(const Call& call) {
  const Tensor* input = call.tensor(call.args[0]);
  const auto shape = read_ints(call.args[1]);
  if (!input || !shape) return kDeclined;
  const c10::SymIntArrayRef size = c10::fromIntArrayRefUnchecked(*shape);
  // ATen's reshape makes this view if it can. Only its node tells that it has another way for other layouts.
  if (is_plain(*input) && (input->is_contiguous() || !needs_grad(*input)) && !reshape_overrides.any()) {
    if (Tensor output = aten::view::attempt(layers(), *input, size); output.defined())
      return object_of(std::move(output));
  }
  if (!input->is_contiguous()) check_storage(*input);  // It may be copied.
  return object_of(dispatched(at::_ops::reshape::call, *input, size));
}

// Whether the indexing is "xy", whose id is 1, rather than "ij", whose id is 0.
std::optional<bool> read_xy(PyObject* object) {
  if (const auto id = read_int(object)) return *id == 0 || *id == 1 ? std::optional(*id == 1) : std::nullopt;
  if (is_word(unboxed(object), "ij")) return false;
  if (is_word(unboxed(object), "xy")) return true;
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
  if (!count_elements(shape) || !may_skip_dispatcher(meshgrid_overrides) || replays_views()) return {};
  std::vector<Tensor> grids;
  grids.reserve(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    Ints strides(inputs.size(), 0);
    strides[axis_of(index)] = inputs[index].strides()[0];
    grids.push_back(view_of(inputs[index], shape, strides, inputs[index].storage_offset()));
    if (layers() != Layers::kNone) track_view(inputs[index], grids.back());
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
  return object_of(std::move(grids));
}

const OwnEntry reshape_entry("Reshape", reshape), meshgrid_entry("Meshgrid", meshgrid);

}  // namespace
}  // namespace pyboost
