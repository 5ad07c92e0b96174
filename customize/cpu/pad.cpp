// The entry of Pad, and the layouts that its kernel takes.
#include "customize/cpu/kernels.h"
#include "customize/cpu/large.h"
#include "devices/cpu/output.h"
#include "dispatcher/compiled/entry.h"
#include "generated/aten.h"

namespace pyboost {

Tensor padded(const Tensor& input, c10::SymIntArrayRef given, const at::Scalar& value) {
  Ints amounts = copy_of_ints(given);
  if (amounts.size() % 2 || int64_t(amounts.size()) > 2 * input.dim() || !can_move_bytes(input.scalar_type()))
    return {};
  if (std::none_of(amounts.begin(), amounts.end(), [](int64_t amount) { return amount > 0; })) return {};
  amounts.resize(2 * input.dim());
  const int64_t rank = input.dim(), width = input.itemsize();
  const char* data = static_cast<const char*>(input.const_data_ptr());
  Ints kept(input.sizes()), strides(input.strides()), before(rank), shape(rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t first = amounts[2 * (rank - 1 - axis)], last = amounts[2 * (rank - 1 - axis) + 1];
    if (std::min(first, last) < -kMostElements || std::max(first, last) > kMostElements) return {};
    shape[axis] = first + kept[axis] + last;
    before[axis] = std::max<int64_t>(first, 0);
    kept[axis] += std::min<int64_t>(first, 0) + std::min<int64_t>(last, 0);
    if (kept[axis] <= 0) return {};
    data += (before[axis] - first) * strides[axis] * width;
  }
  if (!count_elements(shape)) return {};

  alignas(kWidestElement) char fill[kWidestElement];
  store(value, input.scalar_type(), fill, 1);
  const at::MemoryFormat format = input.suggest_memory_format();
  at::TensorBase output = allocate(shape, input.scalar_type());
  if (format != at::MemoryFormat::Contiguous) {  // The kernel takes the axes in the output's order: channels last.
    output.unsafeGetTensorImpl()->empty_tensor_restride(format);
    for (Ints* axes : {&kept, &strides, &before, &shape}) {
      std::rotate(axes->begin() + 1, axes->begin() + 2, axes->end());
    }
  }
  return written(std::move(output), [&](char* out, int64_t from, int64_t to) {
    pad_kernel({data, width, kept, strides}, before, fill, shape, out, from, to);
  });
}

namespace {

double output_elements(const Tensor& input, at::IntArrayRef amounts) {
  double elements = 1;
  for (int64_t back = 0; back < input.dim(); ++back) {
    elements *=
        double(amounts[2 * back]) + double(input.sizes()[input.dim() - 1 - back]) + double(amounts[2 * back + 1]);
  }
  return elements;
}

PyObject* pad(const Call& call) {
  const Tensor* input = call.tensor(call.args[0]);
  const auto pairs = read_items(call.args[1]);
  const auto value = read_number(call.args[2]);
  if (!input || !pairs || !value || pairs->empty() || int64_t(pairs->size()) != input->dim()) return kDeclined;
  c10::SmallVector<int64_t, 10> amounts;
  for (size_t axis = pairs->size(); axis--;) {
    const auto pair = read_ints((*pairs)[axis], /*one_will_do=*/false);
    if (!pair || pair->size() != 2) return kDeclined;
    amounts.append(pair->begin(), pair->end());
  }
  check_storage(*input);

  const c10::SymIntArrayRef given = c10::fromIntArrayRefUnchecked(amounts);
  Tensor output = aten::constant_pad_nd::attempt(layers(), *input, given, *value);
  if (output.defined()) return object_of(std::move(output));
  const bool grows = *std::max_element(amounts.begin(), amounts.end()) > 0;
  const double elements = output_elements(*input, amounts);
  if (is_large_off_cpu(*input, elements)) return kDeclined;
  // Unless ATen fills two elements or more it does not check the value, and pad.py does.
  if (value->toDouble() != 0 && !(grows && elements > 1)) return kDeclined;
  return object_of(dispatched(at::_ops::constant_pad_nd::call, *input, given, *value));
}

const OwnEntry pad_entry("Pad", pad);

}  // namespace
}  // namespace pyboost
