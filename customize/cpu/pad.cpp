// The entry of Pad.
#include <ATen/Dispatch.h>
#include <ATen/ops/constant_pad_nd.h>

#include <array>

#include "customize/cpu/kernels.h"
#include "devices/cpu/output.h"
#include "dispatcher/compiled/history.h"

namespace pyboost {
namespace {

Overrides pad_overrides{"aten::constant_pad_nd"};

using Element = std::array<char, kWidestElement>;

// The bytes of `value` in `dtype`. It throws where ATen's fill would.
Element element_of(const at::Scalar& value, at::ScalarType dtype) {
  Element bytes{};
  AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND3(at::kBool, at::kHalf, at::kBFloat16, dtype, "Pad", [&] {
    const auto converted = value.to<scalar_t>();
    std::memcpy(bytes.data(), &converted, sizeof converted);
  });
  return bytes;
}

// `amounts` is in ATen's order, last axis first. Some of them are positive. The result is undefined if ATen must do it.
Tensor pad_directly(const Tensor& input, at::IntArrayRef amounts, const at::Scalar& value) {
  if (!is_primal(input) || !is_common_dtype(input.scalar_type()) || !may_skip_dispatcher(pad_overrides)) return {};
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

  const Element fill = element_of(value, input.scalar_type());
  const at::MemoryFormat format = input.suggest_memory_format();
  at::TensorBase output = allocate(shape, input.scalar_type());
  if (format != at::MemoryFormat::Contiguous) {  // The kernel takes the axes in the output's order: channels last.
    output.unsafeGetTensorImpl()->empty_tensor_restride(format);
    for (Ints* axes : {&kept, &strides, &before, &shape}) {
      std::rotate(axes->begin() + 1, axes->begin() + 2, axes->end());
    }
  }
  return written(std::move(output), [&](char* out, int64_t from, int64_t to) {
    pad_kernel({data, width, kept, strides}, before, fill.data(), shape, out, from, to);
  });
}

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

  const bool grows = *std::max_element(amounts.begin(), amounts.end()) > 0;
  if (Tensor padded = grows ? pad_directly(*input, amounts, *value) : Tensor(); padded.defined()) {
    const c10::SymIntArrayRef given = c10::fromIntArrayRefSlow(amounts);
    return THPVariable_Wrap(with_history<at::_ops::constant_pad_nd>(std::move(padded), *input, given, *value));
  }
  const double elements = output_elements(*input, amounts);
  if (is_large_off_cpu(*input, elements)) return kDeclined;
  // Unless ATen fills two elements or more it does not check the value, and pad.py does.
  if (value->toDouble() != 0 && !(grows && elements > 1)) return kDeclined;
  return THPVariable_Wrap(without_gil([&, input = *input] { return at::constant_pad_nd(input, amounts, *value); }));
}

const OwnEntry pad_entry("Pad", pad);

}  // namespace
}  // namespace pyboost
