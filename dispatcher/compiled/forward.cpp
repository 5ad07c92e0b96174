// The entry of every op whose function is one ATen call. It hands the arguments to that overload of the core.
#include "dispatcher/compiled/entry.h"
#include "dispatcher/compiled/module.h"
#include "dispatcher/compiled/overload.h"

namespace pyboost {
namespace {

// One of the calls that the op's function makes, as `_aten_call` in entries.py describes it.
struct AtenCall {
  Overload overload;
  std::vector<size_t> given;     // the op's slot for each of ATen's first arguments
  std::vector<py::object> rest;  // the defaults of the others
  std::vector<size_t> left_out;  // the op's slots that must hold their defaults
  bool takes_numbers;            // in the place of tensors
};

struct Forward {
  std::vector<Parameter> parameters;
  std::vector<AtenCall> calls;
  bool reads_tensors, takes_gradients;
  Serve own{};  // if the op has an entry for what none of the calls fits

  bool has_default(const Call& call, size_t slot) const {
    if (parameters[slot].default_value.ptr() == unboxed(call.args[slot])) return true;
    // A device's default is that of the first argument.
    const Tensor* first = parameters[slot].kind == Kind::kDevice ? call.tensor(call.args[0]) : nullptr;
    return first && read_device(call.args[slot]) == first->device();
  }

  PyObject* make(const AtenCall& aten, const Call& call) const {
    c10::SmallVector<PyObject*, 8> args;
    Accepts accepts{call.keys};
    const Tensor* first = nullptr;
    for (const size_t slot : aten.given) {
      const Parameter& parameter = parameters[slot];
      PyObject* object =
          parameter.kind == Kind::kDtype ? looked_up(call.args[slot], spellings.dtypes) : unboxed(call.args[slot]);
      if (is_none(object) && !parameter.optional) return kDeclined;
      if (const Tensor* tensor = call.tensor(object)) {
        if (!takes_gradients && tensor->requires_grad()) return kDeclined;
        if (first && first->device() != tensor->device()) return kDeclined;
        if (parameter.written && !may_write(*tensor)) return kDeclined;
        first = tensor;
      }
      accepts.numbers |= (first && aten.takes_numbers) << args.size();
      accepts.lone_ints |= parameter.one_will_do << args.size();
      args.push_back(object);
    }
    for (const py::object& value : aten.rest) args.push_back(value.ptr());
    return aten.overload(args.data(), accepts);
  }

  PyObject* operator()(const Call& call) const {
    for (size_t slot = 0; reads_tensors && slot < parameters.size(); ++slot) {  // also for a call that is declined
      if (const Tensor* tensor = call.tensor(call.args[slot])) check_storage(*tensor);
    }
    for (const AtenCall& aten : calls) {
      if (std::ranges::all_of(aten.left_out, [&](size_t slot) { return has_default(call, slot); }))
        return make(aten, call);
    }
    return own ? own(call) : kDeclined;
  }
};

py::object forwarding_entry(const std::string& op, const py::list& parameters, const py::list& calls,
                            bool reads_tensors, bool takes_gradients, const py::tuple& devices) {
  using Slots = std::vector<size_t>;
  Forward entry{read_parameters(parameters), {}, reads_tensors, takes_gradients};
  if (OwnEntry::all.contains(op)) entry.own = OwnEntry::all.at(op);
  for (const py::handle fields : calls) {
    const auto [name, given, rest, left_out, takes_numbers] =
        fields.cast<std::tuple<std::string, Slots, std::vector<py::object>, Slots, bool>>();
    entry.calls.push_back({Declared::all.at(name).overload, given, rest, left_out, takes_numbers});
  }
  return make_entry(std::move(entry), parameters.size(), devices);
}

const Binding forward_binding([](py::module_& module) { module.def("forwarding_entry", forwarding_entry); });

}  // namespace
}  // namespace pyboost
