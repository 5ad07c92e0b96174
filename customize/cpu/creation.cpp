// The entries of Empty and EmptyLike.
#include <torch/csrc/utils/device_lazy_init.h>

#include "dispatcher/compiled/entry.h"
#include "generated/aten.h"

namespace pyboost {
namespace {

// `options` with the dtype and the device that follow the first argument. Pinning is left to Python.
std::optional<at::TensorOptions> read_options(const Call& call, at::TensorOptions options) {
  if (read_bool(call.args[3]) != false) return {};
  if (!is_none(call.args[1])) {
    const auto dtype = read_dtype(call.args[1]);
    if (!dtype) return {};
    options = options.dtype(*dtype);
  }
  if (!is_none(call.args[2])) {
    const auto device = read_device(call.args[2]);
    if (!device || !call.serves(*device)) return {};
    options = options.device(*device);
    torch::utils::maybe_initialize_device(options);
  }
  return options;
}

PyObject* new_tensor(const Call& call) {
  const auto shape = read_ints(call.args[0]);
  // Blank options have torch's default dtype of the moment.
  const auto options = shape ? read_options(call, {}) : std::nullopt;
  if (!options) return kDeclined;
  return object_of(aten::empty_memory_format::call(c10::fromIntArrayRefUnchecked(*shape),
                                                   options->dtype().toScalarType(), {}, options->device(), {}, {}));
}

PyObject* new_tensor_like(const Call& call) {
  const Tensor* input = call.tensor(call.args[0]);
  const auto options = input ? read_options(call, input->options()) : std::nullopt;
  if (!options) return kDeclined;
  return object_of(aten::empty_like::call(*input, options->dtype().toScalarType(), {}, options->device(), {}, {}));
}

const OwnEntry empty_entry("Empty", new_tensor), empty_like_entry("EmptyLike", new_tensor_like);

}  // namespace
}  // namespace pyboost
