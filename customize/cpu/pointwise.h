// The kernels of ops_yaml/aten/pointwise.yaml: torch's own, run from plans.
#pragma once

#include <ATen/EmptyTensor.h>

#include "customize/cpu/large.h"
#include "customize/cpu/stubs.h"
#include "devices/cpu/numbers.h"
#include "devices/cpu/plans.h"

namespace pyboost {

// The output that one of torch's structured kernels asks for, or an undefined tensor if the one given does not suit.
C10_NOINLINE inline Tensor output_for(const Tensor& given, at::IntArrayRef shape, at::IntArrayRef strides,
                                      at::TensorOptions options) {
  if (given.defined()) return given.sizes() == shape && given.dtype() == options.dtype() ? given : Tensor();
  // For channels-last there are no strides, and the layout is in the options.
  return strides.empty() ? at::detail::empty_cpu(shape, options)
                         : at::detail::empty_strided_cpu(shape, strides, options);
}

// torch's structured kernels leave their output to a subclass.
template <class Kernel>
struct Structured final : Kernel {
  Tensor output;

  const Tensor& maybe_get_output(int64_t) override { return output; }

  void set_output_raw_strided(int64_t index, at::IntArrayRef shape, at::IntArrayRef strides,
                              at::TensorOptions options) override {
    output = output_for(output, shape, strides, options);
    TORCH_CHECK(output.defined(), "the output does not suit");
    Kernel::set_output_raw_strided(index, shape, strides, options);
  }

  void set_output_strided(int64_t index, at::IntArrayRef shape, at::IntArrayRef strides,
                          at::TensorOptions options) override {
    set_output_raw_strided(index, shape, strides, options);
  }
};

template <class Arg>
decltype(auto) as_structured(const Arg& arg) {
  if constexpr (std::is_same_v<Arg, std::optional<at::Scalar>>) {
    return arg ? at::OptionalScalarRef(&*arg) : at::OptionalScalarRef();
  } else {
    return (arg);
  }
}

template <class Kernel, Effect effect = Effect::kNewTensor, class... Args>
auto pointwise(const Args&... args) {
  const auto build = [&](Structured<Kernel>& kernel) {
    if constexpr (effect == Effect::kInPlace) kernel.output = first_of(args...);
    kernel.meta(as_structured(args)...);
    return std::move(kernel.output);
  };
  const auto run = [&](Structured<Kernel>& kernel, const Tensor& output) {
    kernel.impl(as_structured(args)..., output);
  };
  return planned<Structured<Kernel>, effect>(build, run, args...);
}

template <class Kernel, class... Args>
bool pointwise_(const Args&... args) {
  return pointwise<Kernel, Effect::kInPlace>(args...);
}

inline Tensor absolute(const Tensor& self) {
  const auto build = [&](at::TensorIterator& iterator) {
    Tensor output = at::detail::empty_cpu({0}, self.scalar_type());
    iterator = at::TensorIterator::unary_op(output, self);
    return output;
  };
  const auto run = [](at::TensorIterator& iterator, const Tensor&) { at::native::abs_stub(at::kCPU, iterator); };
  return self.is_floating_point() ? planned<at::TensorIterator>(build, run, self) : Tensor();
}

inline Tensor where(const Tensor& condition, const Tensor& self, const Tensor& other) {
  if (condition.scalar_type() != at::kBool || self.dtype() != other.dtype()) return {};
  const auto build = [&](at::TensorIterator& iterator) {
    Tensor output = at::detail::empty_cpu({0}, self.scalar_type());
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).add_output(output).add_const_input(condition);
    iterator.build(config.add_const_input(self).add_const_input(other));
    return output;
  };
  const auto run = [](at::TensorIterator& iterator, const Tensor&) { at::native::where_kernel(at::kCPU, iterator); };
  return planned<at::TensorIterator>(build, run, condition, self, other);
}

}  // namespace pyboost
