// Every use of a private member of torch or of CPython.
//
// The first part only reads, and serves every release. The second writes, and is compiled only for the releases that
// cache.py lists, on which a boosted process has been compared with a plain one.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <Python.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/python_variable.h>

namespace pyboost {

// An explicit instantiation may name a private member, and this one leaves a function behind that returns it.
template <class Tag, auto member>
struct Expose {
  friend constexpr auto member_of(Tag) { return member; }
};

#define PYBOOST_EXPOSE(Tag, member)      \
  struct Tag;                            \
  constexpr auto member_of(struct Tag*); \
  template struct Expose<Tag*, &member>

PYBOOST_EXPOSE(Definition, c10::OperatorHandle::operatorDef_);
PYBOOST_EXPOSE(Boxed, c10::KernelFunction::boxed_kernel_func_);
PYBOOST_EXPOSE(BoxedFunction, c10::BoxedKernel::boxed_kernel_func_);

template <class Tag, class Object>
auto& member(Object& object) {
  return object.*member_of(static_cast<Tag*>(nullptr));
}

// The op's entry for `key` in the dispatcher's table. It stays at this address, whatever is registered.
inline c10::KernelFunction& table_entry(const c10::OperatorHandle& op, c10::DispatchKey key) {
  return const_cast<c10::KernelFunction&>(member<Definition>(op)->op.lookup(c10::DispatchKeySet(key)));
}

// Each kernel has its own, so it tells whose kernel the entry holds.
inline auto& boxed_function(const c10::KernelFunction& entry) { return member<BoxedFunction>(member<Boxed>(entry)); }

#if PYBOOST_TESTED

PYBOOST_EXPOSE(Unboxed, c10::KernelFunction::unboxed_kernel_func_);
PYBOOST_EXPOSE(SymbolicUnboxed, c10::KernelFunction::sym_unboxed_kernel_func_);

PYBOOST_EXPOSE(Table, c10::impl::OperatorEntry::dispatchTable_);
PYBOOST_EXPOSE(ComputeEntry, c10::impl::OperatorEntry::computeDispatchTableEntry);

inline auto& table_of(const c10::OperatorHandle& op) { return member<Table>(member<Definition>(op)->op); }

// The registered kernel of which the table's entry for `key` is a copy, as those for other keys may be.
inline c10::KernelFunction& registered_kernel(const c10::OperatorHandle& op, c10::DispatchKey key) {
  const auto compute = member_of(static_cast<ComputeEntry*>(nullptr));
  return const_cast<c10::KernelFunction&>((member<Definition>(op)->op.*compute)(c10::Dispatcher::singleton(), key));
}

// What a call from C++ runs. Changing it is no registration, so nothing warns and torch's tools see torch's kernel.
inline void*& unboxed_function(c10::KernelFunction& entry, bool takes_symints) {
  return takes_symints ? member<SymbolicUnboxed>(entry) : member<Unboxed>(entry);
}

// The nodes that the running backward pass needs. Each node asks it which of its gradients to compute.
inline auto& needed_nodes() {
  using Table = std::unordered_map<torch::autograd::Node*, torch::autograd::GraphTask::ExecInfo>;
  return const_cast<Table&>(*torch::autograd::get_current_graph_task_exec_info());
}

// What calling a function runs. A built-in's `ml_meth` must stay, since its hash comes from that.
inline vectorcallfunc& vectorcall_of(PyObject* callable) {
  return *reinterpret_cast<vectorcallfunc*>(reinterpret_cast<char*>(callable) +
                                            Py_TYPE(callable)->tp_vectorcall_offset);
}

// The interpreter calls a method of a built-in type through this, and binds it from this.
inline PyMethodDef*& definition_of(PyObject* method) {
  return reinterpret_cast<PyMethodDescrObject*>(method)->d_method;
}

// What torch's dealloc does before it lets go of the GIL to drop the tensor. False if there is more to it.
inline bool disown_tensor(THPVariable* object) {
  c10::impl::PyObjectSlot* slot = object->cdata.unsafeGetTensorImpl()->pyobj_slot();
  if (object->backward_hooks || object->post_accumulate_grad_hooks || object->cdata.use_count() != 1 ||
      slot->load_pyobj() != reinterpret_cast<PyObject*>(object)) {
    return false;
  }
  slot->clear();
  return true;
}

// An attribute as `object.__getattribute__` finds it, or null. It spends no time on making an AttributeError.
inline PyObject* ordinary_attribute(PyObject* object, PyObject* name) {
  return _PyObject_GenericGetAttrWithDict(object, name, nullptr, /*suppress=*/1);
}

// A borrowed reference to an attribute of the type or of its bases, or null.
inline PyObject* type_attribute(PyTypeObject* type, PyObject* name) { return _PyType_Lookup(type, name); }

#endif

}  // namespace pyboost
