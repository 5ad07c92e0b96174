// The entry of Mul, and the layouts that its kernel takes.
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/mul_cpu_dispatch.h>
#include <c10/core/DynamicCast.h>

#include "customize/cpu/kernels.h"
#include "customize/cpu/large.h"
#include "devices/cpu/numbers.h"
#include "dispatcher/compiled/entry.h"
#include "generated/aten.h"

namespace pyboost {
namespace {

at::ScalarType promoted(const Tensor& input, const Tensor& other) {
  using at::native::update_result_type_state;
  return at::native::result_type(update_result_type_state(other, update_result_type_state(input, {})));
}

// Dense in another order of axes, such as channels-last, and with strides that leave no doubt of that order.
bool is_permuted(const Tensor& tensor) {
  if (tensor.is_contiguous() || !tensor.is_non_overlapping_and_dense()) return false;
  const at::IntArrayRef shape = tensor.sizes();
  return (shape[0] > 1 || tensor.strides()[0] == tensor.numel()) && !std::count(shape.begin() + 1, shape.end(), 1);
}

bool are_permuted_alike(const Tensor& input, const Tensor& other) {
  const bool alike = other.dim() == 0 || (input.sizes() == other.sizes() && input.strides() == other.strides());
  return alike && is_permuted(input);
}

std::optional<Ints> broadcast(at::IntArrayRef longer, at::IntArrayRef shorter) {
  if (longer.size() < shorter.size()) std::swap(longer, shorter);
  std::optional<Ints> shape(std::in_place);
  shape->append(longer.begin(), longer.end());
  int64_t* extent = shape->end() - shorter.size();
  for (const int64_t other : shorter) {
    if (*extent == 1) *extent = other;
    if (*extent++ != other && other != 1) return {};
  }
  return count_elements(*shape) ? shape : std::nullopt;
}

Tensor write_product(at::TensorBase output, const Factor& x, const Factor& y, at::IntArrayRef shape) {
  const at::ScalarType dtype = output.scalar_type();
  return written(std::move(output),
                 [&](char* out, int64_t from, int64_t to) { mul_kernel(x, y, dtype, shape, out, from, to); });
}

// The output lies in memory as `input` does, and so does `other` unless it is 0-d. All three are then one long row.
Tensor write_flat_product(at::TensorBase output, const Tensor& input, Factor other) {
  const int64_t count = input.numel();
  if (!other.shape.empty()) other.shape = count;
  return write_product(std::move(output), {input.const_data_ptr(), input.scalar_type(), count}, other, count);
}

Factor factor_of(const Tensor& tensor) { return {tensor.const_data_ptr(), tensor.scalar_type(), tensor.sizes()}; }

// For a large product in a dtype that only ATen multiplies. Undefined unless the output's layout is sure.
Tensor output_on_huge_pages(const Tensor& input, const Tensor& other) {
  const auto suits = [](const Tensor& tensor) { return is_untracked(tensor) && is_common_dtype(tensor.scalar_type()); };
  if (!suits(input) || !suits(other) || std::max(input.nbytes(), other.nbytes()) < size_t(kHugePagesFrom)) return {};
  const auto shape =
      is_row_major(input) && is_row_major(other) ? broadcast(input.sizes(), other.sizes()) : std::nullopt;
  if (!(shape || are_permuted_alike(input, other)) || !may_skip_dispatcher(aten::mul_Tensor::overrides)) return {};
  Tensor output(shape ? allocate(*shape, promoted(input, other)) : allocate_like(input, promoted(input, other)));
  advise_huge_pages(static_cast<char*>(output.mutable_data_ptr()), output.nbytes());
  return output;
}

PyObject* product_object(const Tensor& input, const Tensor& other) {
  Tensor output = direct<aten::mul_Tensor, product>(layers(), input, other);
  if (output.defined()) return object_of(std::move(output));
  output = output_on_huge_pages(input, other);
  if (!output.defined()) return object_of(dispatched(at::_ops::mul_Tensor::call, input, other));
  return object_of(without_gil([&output, input, other] { return at::cpu::mul_out(output, input, other); }));
}

PyObject* mul(const Call& call) {
  const Tensor *input = call.tensor(call.args[0]), *other = call.tensor(call.args[1]);
  if (input) check_storage(*input);
  if (other) check_storage(*other);
  if (input && other) {
    if (input->device() != other->device()) return kDeclined;
    if (is_large_off_cpu(*input, double(input->numel()) * double(other->numel()))) return kDeclined;
    return product_object(*input, *other);
  }
  // A number goes on the right, where torch keeps its precision.
  const Tensor* tensor = input ? input : other;
  const auto number = read_number(call.args[input ? 1 : 0]);
  return tensor && number ? product_object(*tensor, wrapped(*number)) : kDeclined;
}

const OwnEntry mul_entry("Mul", mul);

}  // namespace

Tensor product(const Tensor& input, const Tensor& other) {
  if (!can_be_factor(input.scalar_type()) || !can_be_factor(other.scalar_type())) return {};
  const bool is_number = other.unsafeGetTensorImpl()->is_wrapped_number();
  const at::ScalarType dtype =
      input.dtype() == other.dtype() && !is_number ? input.scalar_type() : promoted(input, other);
  if (!can_multiply_in(dtype)) return {};
  if (input.sizes() == other.sizes() && input.is_contiguous() && other.is_contiguous()) {
    return write_flat_product(allocate(input.sizes(), dtype), input, factor_of(other));
  }
  if (is_row_major(input) && is_row_major(other)) {
    if (other.dim() == 0) return write_flat_product(allocate(input.sizes(), dtype), input, factor_of(other));
    const auto shape = broadcast(input.sizes(), other.sizes());
    return shape ? write_product(allocate(*shape, dtype), factor_of(input), factor_of(other), *shape) : Tensor();
  }
  if (!are_permuted_alike(input, other)) return {};
  return write_flat_product(allocate_like(input, dtype), input, factor_of(other));
}

Tensor exact_product(const Tensor& input, const Tensor& other) {
  const auto lacks_nan = [](const Tensor& factor) {
    if (!factor.is_floating_point()) return true;
    return factor.dim() == 0 && can_be_factor(factor.scalar_type()) &&
           !std::isnan(c10::fetch_and_cast<double>(factor.scalar_type(), factor.const_data_ptr()));
  };
  return lacks_nan(input) || lacks_nan(other) ? product(input, other) : Tensor();
}

}  // namespace pyboost
