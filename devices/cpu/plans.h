// Runs torch's own kernels from TensorIterators that are built once.
//
// Building an iterator takes several times as long as running it over a small tensor, and depends only on the layout of
// the arguments. So torch builds one the first time that a thread sees a layout, and later calls just point it at their
// own memory. The kernel, its order of work and so every bit of the result are torch's.
#pragma once

#include <ATen/TensorIterator.h>
#include <c10/core/DynamicCast.h>
#include <c10/util/ScopeExit.h>

#include <bit>
#include <memory>

#include "devices/cpu/output.h"
#include "generated/aten.h"

namespace pyboost {

using Tensors = c10::SmallVector<const Tensor*, 4>;

// For 16-bit floats, torch's kernels change the iterator as they run.
inline bool can_plan(at::ScalarType dtype) {
  return (dtype <= at::kDouble && dtype != at::kHalf) || dtype == at::kBool;
}

// All that an iterator, and the checks made while building it, can depend on.
struct PlanKey {
  static constexpr size_t kMostWords = 64;

  int64_t words[kMostWords];
  size_t size = 0;
  uint64_t hash = 0;
  Tensors tensors;
  bool is_usable = true;

  explicit PlanKey(const void* op) {
    add(reinterpret_cast<intptr_t>(op));
    add(int64_t(c10::get_default_dtype_as_scalartype()));
  }

  void add(int64_t word) {
    if (size == kMostWords) return void(is_usable = false);
    words[size++] = word;
    hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15;
  }

  C10_NOINLINE void add(const Tensor& tensor) {
    is_usable &= is_small(tensor) && can_plan(tensor.scalar_type());
    const auto same = std::find_if(tensors.begin(), tensors.end(), [&](auto* other) { return other->is_same(tensor); });
    const at::IntArrayRef shape = tensor.sizes(), strides = tensor.strides();
    add(int64_t(shape.size()) << 24 | (same - tensors.begin()) << 16 | int64_t(tensor.scalar_type()) << 8 |
        tensor.unsafeGetTensorImpl()->is_wrapped_number());
    for (size_t axis = 0; axis < shape.size(); ++axis) add(shape[axis]), add(strides[axis]);
    tensors.push_back(&tensor);
  }

  // A number's type decides the result's, and some ops refuse a negative one. Only the kernel reads the rest of it.
  C10_NOINLINE void add(const at::Scalar& number) {
    is_usable &= can_plan(number.type());
    add(int64_t(number.type()) << 1 | (is_usable && number.toDouble() < 0));
  }

  void add(std::string_view text) {
    add(int64_t(text.size()));
    for (const char letter : text) add(int64_t(letter));
  }

  void add(at::IntArrayRef values) {
    add(int64_t(values.size()));
    for (const int64_t value : values) add(value);
  }

  template <class T>
  void add(const std::optional<T>& value) {
    add(int64_t(value.has_value()));
    if (value) add(*value);
  }
};

// The ops with which an iterator converts an input.
inline Overrides cast_overrides({},
                                {"aten::_to_copy", "aten::empty.memory_format", "aten::empty_strided", "aten::copy_"});

class Plan {
 public:
  virtual ~Plan() = default;

  bool has_key(const PlanKey& key) const {
    return std::equal(key_.begin(), key_.end(), key.words, key.words + key.size);
  }
  void set_key(const PlanKey& key) { key_.assign(key.words, key.words + key.size); }
  bool is_ready() const { return iterator_ && !(has_casts_ && cast_overrides.any()); }

  // Takes an iterator that was built over `tensors` to write `output`. It stays unready if that cannot be used again.
  C10_NOINLINE void adopt(at::TensorIteratorBase& iterator, const Tensor& output, const Tensors& tensors) {
    bool is_usable = output.defined() && is_small(output) && iterator.noutputs() == 1 &&
                     can_plan(output.scalar_type()) && !iterator.operand(0).original_tensor_base().defined();
    for (int index = 1; index < iterator.ntensors(); ++index) {
      const at::OperandInfo& operand = iterator.operand(index);
      const bool is_cast = operand.original_tensor_base().defined();
      const Tensor& given = is_cast ? operand.original_tensor() : operand.tensor();
      const auto found = std::find_if(tensors.begin(), tensors.end(), [&](auto* each) { return each->is_same(given); });
      is_usable &= found != tensors.end() && can_plan(operand.current_dtype);
      has_casts_ |= is_cast;
      inputs_.push_back(
          {size_t(found - tensors.begin()), is_cast, is_cast && given.numel() == 1 ? operand.tensor() : Tensor()});
    }
    if (is_usable) {
      shape_.assign(output.sizes().begin(), output.sizes().end());
      strides_.assign(output.strides().begin(), output.strides().end());
      dtype_ = output.scalar_type();
      iterator_ = &iterator;
    }
    for (int index = 0; index < iterator.ntensors(); ++index) {  // A plan must keep nobody's tensor alive.
      at::OperandInfo& operand = iterator.operand(index);
      if (operand.original_tensor_base().defined()) operand.restore_original_tensor();
      operand.tensor(c10::MaybeOwned<at::TensorBase>::owned(std::in_place));
    }
  }

  Tensor new_output() const { return Tensor(allocate(shape_, strides_, dtype_)); }

  // Points the iterator at a call's tensors. Those that had to be converted are left in `casts`.
  C10_NOINLINE void point_at(const Tensor& output, const Tensors& tensors, c10::SmallVector<Tensor, 4>& casts) {
    point(0, output, output.mutable_data_ptr());
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const Input& input = inputs_[index];
      const Tensor* tensor = tensors[input.position];
      if (input.element.defined()) {
        tensor = &convert_element(*tensor, input.element);
      } else if (input.is_cast) {
        tensor = &casts.emplace_back(tensor->to(iterator_->dtype(index + 1)));
      }
      point(index + 1, *tensor, tensor->const_data_ptr());
    }
  }

 private:
  struct Input {
    size_t position;  // among the call's tensors
    bool is_cast;
    Tensor element;  // where it is converted to, if it has only one
  };

  void point(int index, const Tensor& tensor, const void* data) {
    at::OperandInfo& operand = iterator_->operand(index);
    operand.tensor(c10::MaybeOwned<at::TensorBase>::borrowed(tensor));
    operand.data = const_cast<void*>(data);
  }

  static const Tensor& convert_element(const Tensor& from, const Tensor& to) {
    AT_DISPATCH_ALL_TYPES_AND(at::kBool, to.scalar_type(), "convert", [&] {
      *static_cast<scalar_t*>(to.mutable_data_ptr()) =
          c10::fetch_and_cast<scalar_t>(from.scalar_type(), from.const_data_ptr());
    });
    return to;
  }

  std::vector<int64_t> key_;
  at::TensorIteratorBase* iterator_ = nullptr;
  c10::SmallVector<Input, 3> inputs_;
  at::DimVector shape_, strides_;
  at::ScalarType dtype_{};
  bool has_casts_ = false;
};

// A thread's plans: a cache with two places for each hash, so that it has a bound and needs no sweeping. A plan is out
// of it while it runs, since its kernel may make other calls.
class Plans {
 public:
  C10_NOINLINE static Plans& of_this_thread() {
    thread_local const auto plans = std::make_unique<Plans>();
    return *plans;
  }

  C10_NOINLINE std::unique_ptr<Plan> take(const PlanKey& key) {
    for (auto& plan : set_of(key)) {
      if (plan && plan->has_key(key)) return std::move(plan);
    }
    return nullptr;
  }

  C10_NOINLINE void put(const PlanKey& key, std::unique_ptr<Plan> plan) {
    auto& [recent, older] = set_of(key);
    if (recent) older = std::move(recent);
    recent = std::move(plan);
  }

 private:
  static constexpr int kBits = 11;
  using Set = std::array<std::unique_ptr<Plan>, 2>;

  Set& set_of(const PlanKey& key) { return sets_[key.hash >> (64 - kBits)]; }

  std::array<Set, 1 << kBits> sets_;
};

template <class Iterator>
struct PlanOf final : Plan {
  Iterator iterator;
};

// The part of `planned` that is the same for every op.
C10_NOINLINE inline bool run_plan(const PlanKey& key, Tensor& fresh, bool in_place,
                                  c10::function_ref<std::unique_ptr<Plan>()> make,
                                  c10::function_ref<void(Plan&, const Tensor&)> run) {
  if (!key.is_usable) return false;
  const Tensor& self = *key.tensors[0];
  // torch's checks of overlap depend on addresses.
  const auto overlaps = [&](const Tensor* other) { return !other->is_same(self) && other->is_alias_of(self); };
  if (in_place && std::any_of(key.tensors.begin(), key.tensors.end(), overlaps)) return false;

  Plans& plans = Plans::of_this_thread();
  std::unique_ptr<Plan> plan = plans.take(key);
  if (!plan) {
    if (cast_overrides.any()) return false;
    try {
      (plan = make())->set_key(key);
    } catch (const c10::Error&) {
      return false;  // torch will raise it again.
    }
  }
  const bool is_ready = plan->is_ready();
  if (is_ready) {
    const Tensor& output = in_place ? self : fresh = plan->new_output();
    c10::SmallVector<Tensor, 4> casts;
    plan->point_at(output, key.tensors, casts);
    run(*plan, output);
  }
  plans.put(key, std::move(plan));
  return is_ready;
}

// `build(iterator)` sets an iterator up for `args` and returns its output. `run(iterator, output)` runs the kernel. In
// place, the output is the first argument.
template <class Iterator, Effect effect = Effect::kNewTensor, class Build, class Run, class... Args>
auto planned(const Build& build, const Run& run, const Args&... args) {
  static char op;  // Each op has its own instance of this function, and so its own address.
  PlanKey key(&op);
  (key.add(args), ...);
  const auto make = [&]() -> std::unique_ptr<Plan> {
    auto plan = std::make_unique<PlanOf<Iterator>>();
    const Tensor output = build(plan->iterator);
    plan->adopt(plan->iterator, output, key.tensors);
    return plan;
  };
  const auto run_on = [&](Plan& plan, const Tensor& output) {
    run(static_cast<PlanOf<Iterator>&>(plan).iterator, output);
  };
  Tensor fresh;
  const bool ran = run_plan(key, fresh, effect == Effect::kInPlace, make, run_on);
  if constexpr (effect == Effect::kInPlace) {
    return ran;
  } else {
    return fresh;
  }
}

}  // namespace pyboost
