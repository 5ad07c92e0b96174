// The common case of host.py: an ATen op with no kernel runs on the CPU, over the device's own memory.
//
// This kernel is registered over the Python one, and passes it every call that is not of that case.
#include <c10/util/hash.h>
#include <torch/csrc/Storage.h>
#include <torch/library.h>

#include <unordered_set>

#include "devices/torch_bridge/adopted.h"
#include "devices/torch_bridge/finite.h"
#include "dispatcher/compiled/guards.h"
#include "dispatcher/compiled/module.h"
#include "dispatcher/compiled/overrides.h"

namespace pyboost {
namespace {

using c10::IValue;
using torch::jit::Stack;

constexpr DispatchKeySet kHostKey(DispatchKey::CPU), kDeviceKey(DispatchKey::PrivateUse1);

// glibc trims scraps of under 100 bytes off an aligned output, and gives the next call the same warm memory only if
// they rejoin it. That is late if the call holds a block of their size, as a short stack is, and a large `add` then
// takes up to twice as long.
constexpr size_t kRoomyStack = 8;

// What the kernel needs of Python. fallback.py gives it, and it is never freed.
struct Bridge {
  std::vector<Memory> memories;  // by index
  py::dict ops, counts;          // by name
  py::object thread;             // that of steps.py
  py::function storage_from;     // (op, place, host storage): a device storage with its bytes, or a worded error
  uintptr_t first_opaque_address;
};

// A tensor that lies on `storage` as `model` lies on its own.
Tensor alias(const Tensor& model, c10::Storage storage, DispatchKeySet key) {
  Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), key, model.dtype());
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  impl->set_sizes_and_strides(model.sizes(), model.strides(), model.storage_offset());
  if (model.is_conj()) impl->_set_conj(true);
  if (model.is_neg()) impl->_set_neg(true);
  return tensor;
}

// The same for a result on the host, which itself becomes the device's tensor if nothing else knows of it.
Tensor moved(const Tensor& result, c10::Storage storage) {
  c10::TensorImpl* impl = result.unsafeGetTensorImpl();
  if (result.use_count() != 1 || impl->autograd_meta()) return alias(result, std::move(storage), kDeviceKey);
  impl->_change_backend_component_keys(storage.device());
  impl->set_storage_keep_dtype(std::move(storage));
  return result;
}

// Replaces each tensor in `value` by `function(tensor)`. If that is undefined, it gives false and spoils `value`.
template <class Function>
bool map_tensors(IValue& value, const Function& function) {
  if (value.isTensor()) {
    if (!value.toTensor().defined()) return true;
    value = function(value.toTensor());
    return value.toTensor().defined();
  }
  if (value.isTensorList() || value.isOptionalTensorList()) {
    const c10::impl::GenericList items(value.toList().elementType());  // The caller still holds the old list.
    for (IValue item : value.toListRef()) {
      if (!map_tensors(item, function)) return false;
      items.push_back(std::move(item));
    }
    value = items;
  }
  return true;
}

// A hash of all about some arguments but the data of their tensors, as in expected.py.
size_t kind_of(c10::ArrayRef<IValue> values) {
  size_t kind = values.size();
  for (const IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) {
      const Tensor& tensor = value.toTensor();
      const size_t number = tensor.unsafeGetTensorImpl()->is_wrapped_number() ? kind_of(IValue(tensor.item())) : 0;
      kind = c10::get_hash(kind, tensor.scalar_type(), tensor.sizes(), tensor.strides(), number);
    } else {
      const bool has_hash = value.isInt() || value.isDouble() || value.isBool() || value.isString();
      kind = c10::get_hash(kind, value.isList() ? kind_of(value.toListRef()) : has_hash ? IValue::hash(value) : 0);
    }
  }
  return kind;
}

// That of the first argument that is on the device. `Stage` checks the others against it.
c10::DeviceIndex index_of(c10::ArrayRef<IValue> values) {
  for (const IValue& value : values) {
    if (value.isTensor() && value.toTensor().is_privateuseone()) return value.toTensor().device().index();
    if (value.isTensorList()) return index_of(value.toListRef());
  }
  return 0;
}

// The host tensors of one call. They share storages where the device's do, so that ATen sees any overlap.
struct Stage {
  const Bridge& bridge;
  const Memory& memory;
  c10::SmallVector<std::pair<c10::Storage, c10::Storage>, 4> storages{};  // the device's, and the host's
  c10::SmallVector<std::pair<Tensor, Tensor>, 4> tensors{};               // the same

  // Undefined if Python must deal with it: it is on another device, is a lazy view, or cannot be reached.
  Tensor to_host(const Tensor& tensor, bool written) {
    const auto is_on = [&](BackendComponent backend) { return is_within(tensor.key_set(), strided_keys(backend)); };
    if (is_on(BackendComponent::CPUBit)) return tensor.dim() == 0 && !written ? tensor : Tensor();
    if (!is_on(BackendComponent::PrivateUse1Bit) || tensor.device() != memory.where || !fits_its_storage(tensor))
      return {};
    const c10::Storage& storage = tensor.storage();
    if (reinterpret_cast<uintptr_t>(storage.data()) >= bridge.first_opaque_address) return {};
    for (const auto& [original, host] : tensors) {
      if (original.is_same(tensor)) return host;
    }
    auto pair =
        std::find_if(storages.begin(), storages.end(), [&](auto& pair) { return pair.first.is_alias_of(storage); });
    if (pair == storages.end()) {
      pair = &storages.emplace_back(storage, c10::Storage({}, storage.nbytes(), {storage.mutable_data(), at::kCPU}));
    }
    return tensors.emplace_back(tensor, alias(tensor, pair->second, kHostKey)).second;
  }

  // A result that is an argument, or a view of one, stays so. Undefined if the device cannot hold it. It needs the GIL.
  Tensor to_device(const Tensor& result, py::handle op) {
    for (const auto& [original, host] : tensors) {
      if (host.is_same(result)) return original;
    }
    if (!is_within(result.key_set(), strided_keys(BackendComponent::CPUBit) | kLazyKeys)) return {};
    for (const auto& [storage, host] : storages) {
      if (host.is_alias_of(result.storage())) return alias(result, storage, kDeviceKey);
    }
    auto storage = adopt(memory, result.storage());
    if (!storage) storage = THPStorage_Unpack(bridge.storage_from(op, memory.place, to_python(result.storage())).ptr());
    storages.emplace_back(*storage, result.storage());
    return moved(result, *std::move(storage));
  }
};

bool fills(const c10::OperatorHandle& op) {
  return op.schema().name() == "aten::zero_" || op.schema().name() == "aten::fill_";
}

class Fallback : public c10::OperatorKernel {
 public:
  Fallback(const Bridge& bridge, py::str name, const c10::OperatorHandle& op, bool sets_status, bool raises_flags)
      : bridge_(bridge),
        name_(name.release()),
        sets_status_(sets_status),
        raises_flags_(raises_flags),
        sized_by_inputs_(op.hasTag(at::Tag::pointwise) || op.hasTag(at::Tag::reduction)),
        in_python_(op.getComputedKernelForDispatchKey(DispatchKey::PrivateUse1)) {}

  void operator()(const c10::OperatorHandle& op, DispatchKeySet keys, Stack* stack) {
    std::optional<size_t> untried;
    if (run(op, *stack, untried)) return;
    in_python_.callBoxed(op, keys, stack);
    if (untried) note_refusal(*untried);
  }

 private:
  // False, with the stack as it was, if the call is for Python. If that is to try a rule, `untried` gets its kind.
  bool run(const c10::OperatorHandle& op, Stack& stack, std::optional<size_t>& untried) {
    const bool autocasts = !c10::impl::tls_is_dispatch_key_excluded(DispatchKey::AutocastCPU);  // Python turns it off.
    if (is_traced() || autocasts) return false;
    WithGil gil;
    const auto& formals = op.schema().arguments();
    const Memory& memory = bridge_.memories[index_of(torch::jit::last(stack, formals.size()))];
    const py::handle counted_as = admit(memory);
    if (!counted_as) return false;
    if (has_rule_) {
      if (const size_t kind = kind_of(torch::jit::last(stack, formals.size())); !refused_.contains(kind)) {
        untried = kind;
        bridge_.thread.attr("refused") = py::none();
        return false;
      }
    }
    const bool has_queue = !memory.synchronize.is_used_by(memory.device);
    if (has_queue && fills(op)) return false;  // Python knows if the buffer is new, and needs no wait.
    if (has_queue && !call_method(memory.device, memory.synchronize.name)) throw py::error_already_set();

    Stack values;
    values.reserve(kRoomyStack);
    stack.reserve(kRoomyStack);
    const auto first = stack.end() - formals.size();
    values.assign(first, stack.end());
    Stage stage{bridge_, memory};
    for (size_t slot = 0; slot < values.size(); ++slot) {
      const bool written = formals[slot].alias_info() != nullptr;
      const auto to_host = [&](const Tensor& tensor) { return stage.to_host(tensor, written); };
      if (!map_tensors(values[slot], to_host)) return false;
      if (values[slot].isGenerator() && !values[slot].toGenerator().device().is_cpu()) return false;
      if (values[slot].isDevice()) {
        const c10::Device asked = values[slot].toDevice();
        if (asked != memory.where && (asked != kPlugin || bridge_.memories.size() > 1)) return false;
        values[slot] = at::Device(at::kCPU);
      }
    }
    const auto holds_tiny = [](const auto& pair) { return is_tiny(pair.first); };
    const bool is_brief = sized_by_inputs_ && std::all_of(stage.tensors.begin(), stage.tensors.end(), holds_tiny);
    static const py::handle float_status = interned("float_status"), exact = interned("exact_float_status");
    const bool trusts_flags = !is_brief && raises_flags_ && !py::bool_(memory.device.attr(exact));
    bool finite = true;
    const auto run_on_host = [&] {
      op.redispatchBoxed(kHostKey, &values);
      finite = !sets_status_ || (trusts_flags && is_unflagged(values[0].toTensor())) || are_finite(values);
    };
    is_brief ? run_on_host() : gil.release_for(run_on_host);
    if (!finite) memory.device.attr(float_status) = 1;

    for (IValue& result : values) {
      if (!map_tensors(result, [&](const Tensor& tensor) { return stage.to_device(tensor, name_); })) return false;
    }
    stage.storages.clear();  // Dropping one that Python knows of would take the GIL again.
    PyObject* count = PyDict_GetItem(bridge_.counts.ptr(), counted_as.ptr());
    bridge_.counts[counted_as] = (count ? PyLong_AsLongLong(count) : 0) + 1;
    stack.erase(first, stack.end());
    std::move(values.begin(), values.end(), std::back_inserter(stack));
    return true;
  }

  // If the op's route leads to the host, past a rule at most, gives the name to count the call under.
  py::handle admit(const Memory& memory) {
    static const py::handle routes = interned("routes"), counted_as = interned("counted_as");
    static const py::handle decomposing = interned("decomposing");
    if (!op_ && !(op_ = PyDict_GetItem(bridge_.ops.ptr(), name_.ptr()))) return nullptr;
    if (py::object table = op_.attr(routes); !table.is(routes_)) {  // Routes are dropped by replacing their table.
      const py::handle route = PyDict_GetItem(table.ptr(), memory.place.ptr());
      if (!route) return nullptr;
      counted_as_ = py::object(route.attr(counted_as));
      has_rule_ = py::len(route.attr("steps"));
      refused_.clear();
      std::exchange(routes_, table.release()).dec_ref();
    }
    const bool is_in_a_rule = py::len(bridge_.thread.attr(decomposing));  // There nothing may fall back.
    return counted_as_.is_none() || is_in_a_rule ? nullptr : counted_as_;
  }

  // A rule that is refused in rehearsal lacks a kernel, and will for every call of that kind until the routes change.
  void note_refusal(size_t kind) {
    const WithGil gil;
    if (!py::object(bridge_.thread.attr("refused")).is(op_)) return;
    if (refused_.size() >= 1024) refused_.clear();
    refused_.insert(kind);
  }

  // torch destroys its kernels after Python has ended, when no object may be freed. So these hold only bare handles.
  const Bridge& bridge_;
  const py::handle name_;
  const bool sets_status_, raises_flags_, sized_by_inputs_;
  const c10::SafeKernelFunction in_python_;
  py::handle op_, counted_as_;  // An op and its name last for good.
  py::handle routes_;           // the table that `counted_as_` came from. It is owned.
  bool has_rule_ = false;
  std::unordered_set<size_t> refused_;  // A collision costs a call its decomposition, and never its result.
};

// An op that writes nothing, fills, or is pointwise and in place. Any other may have to give a tensor a new shape.
bool keeps_layouts(const c10::OperatorHandle& op) {
  const auto& formals = op.schema().arguments();
  const bool may_write_first = fills(op) || (op.hasTag(at::Tag::pointwise) && op.schema().name().ends_with('_'));
  return std::none_of(formals.begin() + may_write_first, formals.end(),
                      [](const c10::Argument& formal) { return formal.alias_info(); });
}

// Takes over those of these ATen ops that it can serve, and returns their names. Each maps to whether it sets the
// float status, and whether the processor's flags tell of its overflows.
py::list serve_fallbacks(const py::dict& names, const py::list& memories, py::type host_device, py::dict ops,
                         py::dict counts, py::object thread, py::function storage_from,
                         uintptr_t first_opaque_address) {
  struct Silence : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);  // torch warns of a kernel that covers another.

  auto* bridge = new Bridge{{}, ops, counts, thread, storage_from, first_opaque_address};
  for (const py::handle memory : memories)
    bridge->memories.push_back({py::reinterpret_borrow<py::object>(memory), host_device});
  auto* library = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::PrivateUse1, __FILE__, __LINE__);
  py::list served;
  for (const auto [name, status] : names) {
    const std::string text = name.cast<std::string>();
    const c10::OperatorHandle op = find_op(text);
    if (!keeps_layouts(op)) continue;
    const auto [sets_status, raises_flags] = status.cast<std::pair<bool, bool>>();
    auto kernel = std::make_unique<Fallback>(*bridge, py::str(name), op, sets_status, raises_flags);
    library->impl(text.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
    served.append(name);
  }
  return served;
}

const Binding fallback_binding([](py::module_& module) { module.def("serve_fallbacks", serve_fallbacks); });

}  // namespace
}  // namespace pyboost
