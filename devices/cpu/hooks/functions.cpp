// Puts overloads under torch's Python functions and methods. Each stays the object that it was, and a call that no
// overload takes goes to the code that was there before.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/tensor/python_tensor.h>

#include "devices/cpu/hooks/functions.h"
#include "devices/cpu/hooks/slots.h"
#include "dispatcher/compiled/module.h"

namespace pyboost {
namespace {

constexpr size_t kMostParameters = 12, kMostHooks = 2048;

// A call as Python makes it. `self` is null unless it is of a built-in method.
struct Arguments {
  PyObject* self;
  PyObject* const* values;
  size_t positional;
  PyObject* keywords;

  size_t keyword_count() const { return keywords ? PyTuple_GET_SIZE(keywords) : 0; }
};

// One way to call a function, as `Signature` in signatures.py describes it.
struct Signature {
  Overload overload;
  std::vector<py::object> names, defaults;  // None for no name, and null for no default
  size_t positional, self;
  Accepts accepts;
  bool gathers_ints, is_factory;
  py::object result_type;

  // Puts each argument in its parameter's place. `gathered` gets those that `view(2, 3)` gives for one list.
  bool bind(const Arguments& call, PyObject** args, py::object& gathered) const {
    const size_t count = call.positional + bool(call.self);
    std::fill_n(args, names.size(), nullptr);
    if (call.self) args[self] = call.self;
    if (gathers_ints && call.positional && PyLong_CheckExact(call.values[0])) {
      const Objects values(call.values, call.positional);
      gathered = py::reinterpret_steal<py::object>(tuple_of(values, [](PyObject* value) { return Py_NewRef(value); }));
      args[positional - 1] = gathered.ptr();
    } else if (count <= positional) {
      for (size_t from = 0; from < call.positional; ++from)
        args[from + (call.self && from >= self)] = call.values[from];
    } else {
      return false;
    }
    for (size_t index = 0; index < call.keyword_count(); ++index) {
      const auto is_it = [&](const py::object& name) { return name.ptr() == PyTuple_GET_ITEM(call.keywords, index); };
      const size_t slot = std::find_if(names.begin(), names.end(), is_it) - names.begin();
      if (slot == names.size() || args[slot]) return false;
      args[slot] = call.values[call.positional + index];
    }
    for (size_t slot = 0; slot < names.size(); ++slot) {
      if (!args[slot] && !(args[slot] = defaults[slot].ptr())) return false;
    }
    return true;
  }

  PyObject* operator()(const Arguments& call) const {
    PyObject* args[kMostParameters];
    py::object gathered;
    if (!bind(call, args, gathered)) return kDeclined;
    if (is_factory) {  // torch's bindings fill in the default device, and keep autograd out.
      if (torch::tensors::get_default_dispatch_key() != DispatchKey::CPU) return kDeclined;
      return BelowAutograd(), overload(args, accepts);
    }
    PyObject* result = overload(args, accepts);
    if (!result || result_type.is_none()) return result;
    return PyObject_CallOneArg(result_type.ptr(), py::reinterpret_steal<py::object>(result).ptr());
  }
};

struct Hook {
  std::string name;
  py::object callable;
  std::vector<Signature> signatures;
  bool is_operator;
  vectorcallfunc vectorcall;  // what the callable had
  py::object twin;            // for a built-in method, another like it that is left alone
  PyMethodDef definition;     // and what it is given in place of its own
  Counts counts{};

  C10_NOINLINE PyObject* call_ours(const Arguments& call) const {
    HANDLE_TH_ERRORS
    if (signatures.empty()) return Declined(Outcome::kNoEntry);
    if (is_watched()) return Declined(Outcome::kMode);
    for (const Signature& signature : signatures) {
      outcome = Outcome::kDirect;
      if (PyObject* result = signature(call); result || PyErr_Occurred()) return result;
    }
    return Declined(outcome > Outcome::kMode ? outcome : Outcome::kArguments);
    END_HANDLE_TH_ERRORS
  }

  PyObject* call_torchs(const Arguments& call) const {
    if (twin) {
      c10::SmallVector<PyObject*, 8> args{call.self};
      args.append(call.values, call.values + call.positional + call.keyword_count());
      return PyObject_Vectorcall(twin.ptr(), args.data(), call.positional + 1, call.keywords);
    }
    if (vectorcall) return vectorcall(callable.ptr(), call.values, call.positional, call.keywords);
    const Objects values(call.values, call.positional);
    const auto args =
        py::reinterpret_steal<py::object>(tuple_of(values, [](PyObject* each) { return Py_NewRef(each); }));
    py::object keywords = call.keywords ? py::dict() : py::object();
    for (size_t index = 0; index < call.keyword_count(); ++index) {
      keywords[PyTuple_GET_ITEM(call.keywords, index)] = py::handle(call.values[call.positional + index]);
    }
    return Py_TYPE(callable.ptr())->tp_call(callable.ptr(), args.ptr(), keywords.ptr());
  }
};

// None is ever freed: a bound method keeps pointing at its hook's definition.
Hook* hooks[kMostHooks];
size_t hook_count = 0;
std::unordered_map<std::string_view, const Hook*> hooks_by_name;

C10_NOINLINE PyObject* enter_hook(PyObject* first, PyObject* const* values, size_t count, PyObject* keywords,
                                  Hook& hook) {
  const Arguments call{hook.twin ? first : nullptr, values, size_t(PyVectorcall_NARGS(count)), keywords};
  if (!is_boosted) return hook.call_torchs(call);
  PyObject* result = hook.call_ours(call);
  ++hook.counts[size_t(outcome)];
  if (result) return result;
  if (PyErr_Occurred()) {
    if (!hook.is_operator || !PyErr_ExceptionMatches(PyExc_TypeError)) return nullptr;
    PyErr_Clear();  // torch's operators make that NotImplemented.
  }
  return hook.call_torchs(call);
}

// A built-in method is not told which one it is, so each hook needs a function of its own.
template <size_t index>
PyObject* trampoline(PyObject* first, PyObject* const* values, size_t count, PyObject* keywords) {
  return enter_hook(first, values, count, keywords, *hooks[index]);
}

constexpr auto kTrampolines = []<size_t... index>(std::index_sequence<index...>) {
  return std::array<vectorcallfunc, kMostHooks>{trampoline<index>...};
}(std::make_index_sequence<kMostHooks>());

py::object method_like(const py::object& method, PyMethodDef* definition) {
  PyObject* made = PyDescr_NewMethod(PyDescr_TYPE(method.ptr()), definition);
  if (!made) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(made);
}

Signature signature_of(py::handle described) {
  const auto field = [&](const char* name) { return described.attr(name); };
  Signature signature{Declared::all.at(field("name").cast<std::string>()).overload,
                      field("names").cast<std::vector<py::object>>(),
                      {},
                      field("positional").cast<size_t>(),
                      field("self").cast<size_t>(),
                      {kUsualKeys, field("numbers").cast<uint32_t>(), field("lone_ints").cast<uint32_t>()},
                      field("gathers_ints").cast<bool>(),
                      field("is_factory").cast<bool>(),
                      field("result_type")};
  TORCH_CHECK(signature.names.size() <= kMostParameters, "an overload has too many parameters");
  for (py::object value : field("defaults").cast<std::vector<py::object>>()) {
    signature.defaults.push_back(value.is(py::ellipsis()) ? py::object() : value);
  }
  return signature;
}

void add_hook(const std::string& name, const py::object& callable, const py::list& signatures) {
  TORCH_CHECK(hook_count < kMostHooks, "there are too many functions to hook");
  const bool is_operator = name.starts_with("Tensor.__");
  Hook& hook = *(hooks[hook_count] = new Hook{name, callable, {}, is_operator, vectorcall_of(callable.ptr()), {}, {}});
  for (const py::handle described : signatures) hook.signatures.push_back(signature_of(described));
  if (Py_IS_TYPE(callable.ptr(), &PyMethodDescr_Type)) {
    PyMethodDef* theirs = definition_of(callable.ptr());
    hook.twin = method_like(callable, theirs);
    hook.definition = {theirs->ml_name,
                       reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(kTrampolines[hook_count])),
                       METH_FASTCALL | METH_KEYWORDS, theirs->ml_doc};
  }
  hooks_by_name[hook.name] = hooks[hook_count++];
}

void switch_hooks(bool on) {
  is_boosted = on;
  for (size_t index = 0; index < hook_count; ++index) {
    Hook& hook = *hooks[index];
    PyObject* const callable = hook.callable.ptr();
    if (hook.twin) {
      const py::object model = on ? method_like(hook.callable, &hook.definition) : hook.twin;
      definition_of(callable) = definition_of(model.ptr());
      vectorcall_of(callable) = vectorcall_of(model.ptr());
    } else {
      vectorcall_of(callable) = on ? kTrampolines[index] : hook.vectorcall;
    }
  }
  for (Slot* slot : Slots::all) on ? slot->install() : slot->remove();
  for (const auto change : Switch::all) change(on);
}

const Binding functions_binding([](py::module_& module) {
  module.def("add_hook", add_hook);
  module.def("switch_hooks", switch_hooks);
  module.def("declared", [] {
    py::dict places;
    for (const auto& [name, declared] : Declared::all) places[name.c_str()] = declared.python;
    return places;
  });
  module.def("hook_counts", [] {
    py::list counts;
    for (size_t index = 0; index < hook_count; ++index) counts.append(py::cast(hooks[index]->counts));
    return counts;
  });
});

}  // namespace

bool may_have_been_called(std::string_view function) {
  const auto found = hooks_by_name.find(function);
  return found == hooks_by_name.end() || found->second->counts != Counts{};
}

}  // namespace pyboost
