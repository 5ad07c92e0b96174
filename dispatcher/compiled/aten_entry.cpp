// The entry of every op whose function is one ATen call. entries.py describes the op and the calls.
#include <c10/core/InferenceMode.h>

#include "dispatcher/compiled/aten.h"
#include "dispatcher/compiled/entry.h"
#include "dispatcher/compiled/module.h"

namespace pyboost {
namespace {

using c10::IValue;
using c10::TypeKind;

// One of the calls that the op's function makes.
struct AtenCall {
  c10::OperatorHandle op;
  bool takes_numbers;  // in the place of tensors
  bool is_functional;  // It has a kernel of its own, and neither writes nor makes a view.
  mutable Overrides overrides;
  std::vector<std::pair<size_t, TypeKind>> given;  // ATen's first arguments: the op's slot for each, and its type
  std::vector<IValue> rest;                        // the defaults of the others
  std::vector<size_t> left_out;                    // the op's slots that must hold their defaults
};

AtenCall find_call(const std::string& name, const py::list& slots, bool takes_numbers, size_t arity) {
  const c10::OperatorHandle op = find_op(name);
  const bool is_composite = op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd);
  AtenCall call{op, takes_numbers, !is_composite && !op.schema().hasAnyAliasInfo(), Overrides{name}, {}, {}, {}};
  for (const c10::Argument& argument : op.schema().arguments()) {
    if (call.given.size() == slots.size()) {
      call.rest.push_back(argument.default_value().value());
      continue;
    }
    const auto* optional = argument.real_type()->castRaw<c10::OptionalType>();
    const TypeKind kind = (optional ? optional->getElementType() : argument.real_type())->kind();
    call.given.emplace_back(slots[call.given.size()].cast<size_t>(), kind);
  }
  for (size_t slot = 0; slot < arity; ++slot) {
    if (!slots.contains(slot)) call.left_out.push_back(slot);
  }
  return call;
}

template <class T>
bool push(torch::jit::Stack& stack, const std::optional<T>& value) {
  if (value) stack.emplace_back(*value);
  return value.has_value();
}

// Pushes an argument other than a tensor. False if it is not in a common form.
bool push_value(torch::jit::Stack& stack, PyObject* object, TypeKind kind, const Parameter& parameter) {
  switch (kind) {
    case TypeKind::BoolType:
      return push(stack, read_bool(object));
    case TypeKind::IntType:
      return push(stack, read_int(object));
    case TypeKind::FloatType:
      return push(stack, read_float(object));
    case TypeKind::NumberType:
      return push(stack, read_number(object));
    case TypeKind::ScalarTypeType:
      return push(stack, read_dtype(object));
    case TypeKind::ListType: {
      const auto ints = read_ints(object, parameter.one_will_do);
      return push(stack, ints ? std::optional<at::IntArrayRef>(*ints) : std::nullopt);
    }
    default:
      return false;
  }
}

// Such a call may keep the GIL: it is short, and takes none of autograd's locks.
bool is_brief(const torch::jit::Stack& stack) {
  return std::all_of(stack.begin(), stack.end(), [](const IValue& value) {
    return !value.isTensor() || (is_tiny(value.toTensor()) && is_untracked(value.toTensor()));
  });
}

struct AtenEntry {
  std::vector<Parameter> parameters;
  std::vector<AtenCall> calls;
  bool reads_tensors, takes_gradients;

  bool push_arguments(torch::jit::Stack& stack, const AtenCall& aten, const Call& call) const {
    const Tensor* first = nullptr;
    for (const auto& [slot, kind] : aten.given) {
      PyObject* object = call.args[slot];
      const Parameter& parameter = parameters[slot];
      if (is_none(object) && parameter.optional) {
        stack.emplace_back();
      } else if (kind != TypeKind::TensorType) {
        if (!push_value(stack, object, kind, parameter)) return false;
      } else if (const Tensor* tensor = call.tensor(object)) {
        if (!takes_gradients && tensor->requires_grad()) return false;
        if (first && first->device() != tensor->device()) return false;
        // ATen would write to an inference tensor first, and complain afterwards.
        if (parameter.written && tensor->is_inference() && !c10::InferenceMode::is_enabled()) return false;
        stack.emplace_back(*(first = tensor));
      } else {
        const auto number = first && aten.takes_numbers ? read_number(object) : std::nullopt;
        if (!number) return false;
        stack.emplace_back(wrapped(*number));
      }
    }
    stack.insert(stack.end(), aten.rest.begin(), aten.rest.end());
    return true;
  }

  PyObject* operator()(const Call& call) const {
    for (size_t slot = 0; reads_tensors && slot < parameters.size(); ++slot) {  // also for a call that is declined
      if (const Tensor* tensor = call.tensor(call.args[slot])) check_storage(*tensor);
    }
    const auto has_default = [&](size_t slot) {
      if (parameters[slot].default_value.ptr() == unboxed(call.args[slot])) return true;
      // A device's default is that of the first argument.
      const Tensor* first = parameters[slot].kind == Kind::kDevice ? call.tensor(call.args[0]) : nullptr;
      return first && read_device(call.args[slot]) == first->device();
    };
    for (const AtenCall& aten : calls) {
      if (!std::all_of(aten.left_out.begin(), aten.left_out.end(), has_default)) continue;
      torch::jit::Stack stack;
      stack.reserve(aten.given.size() + aten.rest.size());
      if (!push_arguments(stack, aten, call)) return kDeclined;
      if (reads_tensors && is_brief(stack)) {
        // Autograd's kernel would do no more than this. Autocast needs it on, for the casts that it keeps.
        const bool autocasts = !c10::impl::tls_is_dispatch_key_excluded(DispatchKey::AutocastCPU);
        const bool skips = aten.is_functional && !autocasts && !aten.overrides.any();
        const c10::impl::ExcludeDispatchKeyGuard below_autograd(
            skips ? c10::autograd_dispatch_keyset_with_ADInplaceOrView : DispatchKeySet());
        aten.op.callBoxed(stack);
      } else {
        const torch::jit::Stack arguments = stack;  // Dropping the last copy of a tensor takes the GIL too.
        without_gil([&] { aten.op.callBoxed(stack); });
      }
      const auto wrap = [](IValue& result) { return THPVariable_Wrap(std::move(result).toTensor()); };
      return stack.size() == 1 ? wrap(stack[0]) : tuple_of(stack, wrap);
    }
    return kDeclined;
  }
};

py::object aten_entry(const py::list& parameters, const py::list& calls, bool reads_tensors, bool takes_gradients,
                      const py::tuple& devices) {
  AtenEntry entry{read_parameters(parameters), {}, reads_tensors, takes_gradients};
  for (const py::handle fields : calls) {
    const auto [name, slots, takes_numbers] = fields.cast<std::tuple<std::string, py::list, bool>>();
    entry.calls.push_back(find_call(name, slots, takes_numbers, parameters.size()));
  }
  return make_entry(std::move(entry), parameters.size(), devices);
}

const Binding aten_entry_binding([](py::module_& module) { module.def("aten_entry", aten_entry); });

}  // namespace
}  // namespace pyboost
