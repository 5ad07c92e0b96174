// The entries of Tile, and of DynamicBroadcastTo, which tiles axes of extent 1.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/repeat_ops.h>
#include <ATen/ops/tile.h>

#include "customize/cpu/kernels.h"
#include "devices/cpu/output.h"
#include "dispatcher/compiled/history.h"

namespace pyboost {
namespace {

Overrides tile_overrides{"aten::tile", "aten::repeat"}, broadcast_overrides{"aten::expand", "aten::clone"};

Ints left_padded(at::IntArrayRef values, size_t rank) {
  Ints padded(rank - values.size(), 1);
  padded.append(values.begin(), values.end());
  return padded;
}

// Each extent of `shape` is a multiple of the input's. The result is undefined if ATen must do it.
Tensor tile_directly(const Tensor& input, at::IntArrayRef shape, Overrides& overrides) {
  if (!is_primal(input) || !is_common_dtype(input.scalar_type()) || !may_skip_dispatcher(overrides)) return {};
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
  Ints shape = repeats;
  int64_t* extent = shape.end() - input->dim();
  for (const int64_t size : input->sizes()) *extent++ *= size;
  if (Tensor tiled = tile_directly(*input, shape, tile_overrides); tiled.defined()) {
    const c10::SymIntArrayRef given = c10::fromIntArrayRefSlow(repeats);
    return THPVariable_Wrap(with_history<at::_ops::repeat>(std::move(tiled), *input, given));
  }
  return THPVariable_Wrap(without_gil([&, input = *input] { return at::tile(input, *dims); }));
}

PyObject* broadcast_to(const Call& call) {
  const Tensor* input = call.tensor(call.args[0]);
  const auto shape = read_ints(call.args[1], /*one_will_do=*/false);
  if (!input || !shape) return kDeclined;
  check_storage(*input);
  const bool stretches = count_elements(*shape) && at::is_expandable_to(input->sizes(), *shape);
  Tensor tiled = stretches && !needs_grad(*input) ? tile_directly(*input, *shape, broadcast_overrides) : Tensor();
  return tiled.defined() ? THPVariable_Wrap(std::move(tiled)) : kDeclined;
}

const OwnEntry tile_entry("Tile", tile), broadcast_to_entry("DynamicBroadcastTo", broadcast_to);

}  // namespace
}  // namespace pyboost
