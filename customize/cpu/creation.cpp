// The entries of Empty and EmptyLike.
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/utils/device_lazy_init.h>

#include "devices/cpu/output.h"

namespace pyboost {
namespace {

Overrides empty_overrides{"aten::empty.memory_format"}, empty_like_overrides{"aten::empty_like", "aten::empty_strided"};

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

// In deterministic mode, ATen fills new memory.
bool may_allocate(const at::TensorOptions& options, Overrides& overrides) {
  return options.device().is_cpu() && is_common_dtype(options.dtype().toScalarType()) &&
         may_skip_dispatcher(overrides) && !at::globalContext().deterministicAlgorithms();
}

PyObject* empty(const Call& call) {
  const auto shape = read_ints(call.args[0]);
  // Blank options have torch's default dtype of the moment.
  const auto options = shape ? read_options(call, {}) : std::nullopt;
  if (!options) return kDeclined;
  if (count_elements(*shape) && may_allocate(*options, empty_overrides)) {
    return THPVariable_Wrap(allocate(*shape, options->dtype().toScalarType()));
  }
  return THPVariable_Wrap(without_gil([&] { return at::empty(*shape, *options); }));
}

PyObject* empty_like(const Call& call) {
  const Tensor* input = call.tensor(call.args[0]);
  const auto options = input ? read_options(call, input->options()) : std::nullopt;
  if (!options) return kDeclined;
  if (is_plain(*input) && input->is_non_overlapping_and_dense() && count_elements(input->sizes()) &&
      may_allocate(*options, empty_like_overrides)) {
    return THPVariable_Wrap(allocate_like(*input, options->dtype().toScalarType()));
  }
  return THPVariable_Wrap(without_gil([&, input = *input] { return at::empty_like(input, *options); }));
}

const OwnEntry empty_entry("Empty", empty), empty_like_entry("EmptyLike", empty_like);

}  // namespace
}  // namespace pyboost
