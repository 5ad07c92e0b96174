// The entries of Tile, and of DynamicBroadcastTo, which tiles axes of extent 1.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/tile_ops.h>

#include "customize/cpu/kernels.h"
#include "customize/cpu/large.h"
#include "devices/cpu/output.h"
#include "dispatcher/compiled/entry.h"
#include "generated/aten.h"

namespace pyboost {
namespace {

Overrides tile_overrides{{"aten::tile"}, {}}, broadcast_overrides{{"aten::expand", "aten::clone"}, {}};

Ints left_padded(at::IntArrayRef values, size_t rank) {
  Ints padded(rank - values.size(), 1);
  padded.append(values.begin(), values.end());
  return padded;
}

// Each extent of `shape` is a multiple of the input's. The result is undefined if ATen must do it.
Tensor tiled(const Tensor& input, at::IntArrayRef shape) {
  if (!can_move_bytes(input.scalar_type())) return {};
  const Ints extents = left_padded(input.sizes(), shape.size()), strides = left_padded(input.strides(), shape.size());
  const Source source{static_cast<const char*>(input.const_data_ptr()), int64_t(input.itemsize()), extents, strides};
  return written(allocate(shape, input.scalar_type()),
                 [&](char* out, int64_t from, int64_t to) { tile_kernel(source, shape, out, from, to); });
}

PyObject* tile(const Call& call) {
  const Tensor* input = call.tensor(call.args[0]);
  const auto dims = read_ints(call.args[1]);
  if (!input || !dims) return kDeclined;
  // tile.py deals with outputs that are empty or too large, and with negative counts, which ATen does not always see.
  const auto copies = count_elements(*dims);
  if (!copies || !count_elements({*copies, input->numel()})) return kDeclined;
  if (is_large_off_cpu(*input, double(*copies) * double(input->numel()))) return kDeclined;
  check_storage(*input);

  const Ints repeats = left_padded(*dims, std::max<size_t>(input->dim(), dims->size()));
  if (!input->is_cpu() || !may_skip_dispatcher(tile_overrides)) {
    return object_of(dispatched(at::_ops::tile::call, *input, c10::fromIntArrayRefUnchecked(*dims)));
  }
  return object_of(aten::repeat::call(*input, c10::fromIntArrayRefUnchecked(repeats)));
}

PyObject* broadcast_to(const Call& call) {
  const Tensor* input = call.tensor(call.args[0]);
  const auto shape = read_ints(call.args[1], /*one_will_do=*/false);
  if (!input || !shape) return kDeclined;
  check_storage(*input);
  const bool stretches = count_elements(*shape) && at::is_expandable_to(input->sizes(), *shape);
  if (!stretches || !is_untracked(*input) || !may_skip_dispatcher(broadcast_overrides)) return kDeclined;
  Tensor output = tiled(*input, *shape);
  return output.defined() ? object_of(std::move(output)) : kDeclined;
}

const OwnEntry tile_entry("Tile", tile), broadcast_to_entry("DynamicBroadcastTo", broadcast_to);

}  // namespace

Tensor repeated(const Tensor& input, c10::SymIntArrayRef repeats) {
  const auto copies = count_elements(ints(repeats));
  if (int64_t(repeats.size()) < input.dim() || !copies || !count_elements({*copies, input.numel()})) return {};
  Ints shape = copy_of_ints(repeats);
  int64_t* extent = shape.end() - input.dim();
  for (const int64_t size : input.sizes()) *extent++ *= size;
  return tiled(input, shape);
}

}  // namespace pyboost
