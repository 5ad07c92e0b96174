// Generators and pinned memory, as torch's C++ asks for them.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>
#include <torch/csrc/Generator.h>

#include <map>
#include <mutex>

#include "devices/torch_bridge/adopted.h"
#include "dispatcher/compiled/module.h"

namespace pyboost {
namespace {

// It has no dispatch key, so a call on CPU tensors stays on the CPU, which refuses it as it would one of CUDA's.
struct DeviceGenerator final : c10::GeneratorImpl {
  DeviceGenerator(c10::Device place, at::Generator state) : GeneratorImpl(place, {}), host(std::move(state)) {}

  // The host's lock is the one that kernels hold as they draw.
  template <class Method, class... Arguments>
  auto locked(Method method, const Arguments&... arguments) const {
    c10::GeneratorImpl* impl = host.unsafeGetGeneratorImpl();
    const std::lock_guard held(impl->mutex_);
    return (impl->*method)(arguments...);
  }

  uint64_t seed() override { return locked(&GeneratorImpl::seed); }
  uint64_t current_seed() const override { return locked(&GeneratorImpl::current_seed); }
  void set_current_seed(uint64_t seed) override { locked(&GeneratorImpl::set_current_seed, seed); }
  uint64_t get_offset() const override { return 0; }  // Pickling asks for it. The state holds the position.
  void set_offset(uint64_t offset) override { TORCH_CHECK(offset == 0, "this generator has no offset; use set_state"); }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override { return locked(&GeneratorImpl::get_state); }
  void set_state(const c10::TensorImpl& state) override { locked(&GeneratorImpl::set_state, state); }
  DeviceGenerator* clone_impl() const override { return new DeviceGenerator(device(), host.clone()); }

  const at::Generator host;
};

// Ordinary memory, and a list of where it is. A `Device` copies from any memory alike.
class PinnedMemory final : public c10::Allocator {
 public:
  PinnedMemory() {
    pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); }, [] { mutex_.unlock(); });
  }

  c10::DataPtr allocate(size_t nbytes) override {
    nbytes = std::max<size_t>(nbytes, 1);  // An empty tensor is known by its address too.
    void* data = c10::alloc_cpu(nbytes);
    const std::lock_guard held(mutex_);
    sizes_.emplace(reinterpret_cast<uintptr_t>(data), nbytes);
    return {data, data, release, at::kCPU};
  }
  void copy_data(void* to, const void* from, size_t nbytes) const override { default_copy_data(to, from, nbytes); }

  static bool holds(uintptr_t address) {
    const std::lock_guard held(mutex_);
    const auto found = sizes_.lower_bound(address);
    return found != sizes_.end() && address - found->first < found->second;
  }

 private:
  static void release(void* data) {
    const std::lock_guard held(mutex_);
    sizes_.erase(reinterpret_cast<uintptr_t>(data));
    c10::free_cpu(data);
  }

  static inline std::mutex mutex_;
  // By address, downwards. It is never destroyed, since a tensor may outlive this library's globals.
  static inline auto& sizes_ = *new std::map<uintptr_t, size_t, std::greater<>>;
};

// The guard checks the index, and knows the current one.
c10::Device place_of(c10::DeviceIndex index) {
  return c10::impl::getDeviceGuardImpl(kPlugin)->getDefaultStream({kPlugin, index}).device();
}

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  Hooks() {
    for (c10::DeviceIndex index = 0; index < deviceCount(); ++index) {
      defaults_.push_back(at::make_generator<DeviceGenerator>(place_of(index), at::detail::getDefaultCPUGenerator()));
    }
  }

 private:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return c10::impl::getDeviceGuardImpl(kPlugin)->deviceCount(); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return defaults_[place_of(index).index()];
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return at::make_generator<DeviceGenerator>(place_of(index), at::detail::createCPUGenerator());
  }

  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_; }
  bool isPinnedPtr(const void* data) const override { return PinnedMemory::holds(reinterpret_cast<uintptr_t>(data)); }

  std::vector<at::Generator> defaults_;
  PinnedMemory* const pinned_ = new PinnedMemory;
};

// The CPU generator that holds the state of one of the device's. Any other is returned as it is.
at::Generator host_generator(const at::Generator& generator) {
  return generator.device().type() == kPlugin ? generator.get<DeviceGenerator>()->host : generator;
}

const Binding hooks_binding([](py::module_& module) {
  module.def("register_hooks", [] { at::RegisterPrivateUse1HooksInterface(new Hooks); });
  module.def("host_generator", host_generator);
});

}  // namespace
}  // namespace pyboost
