// The entry of Tile.
#include <ATen/ops/tile.h>

#include "customize/cpu/kernels.h"
#include "devices/cpu/output.h"

namespace pyboost {
namespace {

Ints left_padded(at::IntArrayRef values, size_t rank) {
  Ints padded(rank - values.size(), 1);
  padded.append(values.begin(), values.end());
  return padded;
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

  if (!is_bare(*input) || !is_common_dtype(input->scalar_type()) || !may_skip_dispatcher()) {
    return THPVariable_Wrap(without_gil([&, input = *input] { return at::tile(input, *dims); }));
  }
  const size_t rank = std::max<size_t>(input->dim(), dims->size());
  Ints shape = left_padded(*dims, rank);
  const Ints extents = left_padded(input->sizes(), rank), strides = left_padded(input->strides(), rank);
  for (size_t axis = 0; axis < rank; ++axis) shape[axis] *= extents[axis];
  const Source source{static_cast<const char*>(input->const_data_ptr()), int64_t(input->itemsize()), extents, strides};
  return written(allocate(shape, input->scalar_type()),
                 [&](char* out, int64_t from, int64_t to) { tile_kernel(source, shape, out, from, to); });
}

const OwnEntry tile_entry("Tile", tile);

}  // namespace
}  // namespace pyboost
