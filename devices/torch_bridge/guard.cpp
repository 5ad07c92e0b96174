// The current index, streams, events and the profiler's timers, as torch's C++ asks for them. The streams of an index
// share its one queue, that of queue.py.
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ApproximateClock.h>
#include <torch/csrc/profiler/stubs/base.h>

#include <array>
#include <atomic>
#include <chrono>

#include "devices/torch_bridge/adopted.h"
#include "dispatcher/compiled/module.h"

namespace pyboost {
namespace {

std::vector<py::handle> queues;  // by index. Like the next, they are never freed.
py::handle check_index;          // `place_of` of indices.py
thread_local c10::DeviceIndex current_index = 0;
bool is_asynchronous = false;  // If not, all work is done by the time anyone asks, and Python need not be called.

template <class Result = void, class... Arguments>
Result ask(py::handle self, const char* method, const Arguments&... arguments) {
  const WithGil gil;
  return self.attr(method)(arguments...).template cast<Result>();
}

// The index that torch means.
c10::DeviceIndex checked(c10::DeviceIndex index) {
  if (index >= std::ssize(queues)) ask(check_index, "__call__", int{index});  // It words the error.
  return index < 0 ? current_index : index;
}

void wait_for(c10::DeviceIndex index) { ask(queues[checked(index)], "synchronize"); }

// A point in a queue.
class Marker {
 public:
  Marker(c10::DeviceIndex index, bool timed) : index(checked(index)) {
    if (!is_asynchronous) return;
    const WithGil gil;
    event_ = queues[this->index].attr("record")(timed).release();
  }
  Marker(const Marker&) = delete;
  ~Marker() {
    if (!event_ || !Py_IsInitialized()) return;
    const WithGil gil;
    event_.dec_ref();
  }

  bool query() const { return !event_ || ask<bool>(event_, "query"); }
  void synchronize() const {
    if (event_) ask(event_, "synchronize");
  }
  double milliseconds_until(const Marker& end) const {
    if (event_) return ask<double>(event_, "elapsed_time", end.event_);
    return std::chrono::duration<double, std::milli>(end.time_ - time_).count();
  }

  const c10::DeviceIndex index;

 private:
  py::handle event_;
  const std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

Marker& marker_at(void* event) { return *static_cast<Marker*>(event); }

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kPlugin; }
  c10::DeviceIndex deviceCount() const noexcept override { return queues.size(); }
  c10::Device getDevice() const override { return {kPlugin, current_index}; }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kPlugin, std::exchange(current_index, checked(device.index()))};
  }
  void setDevice(c10::Device device) const override { exchangeDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.index() < deviceCount()) setDevice(device);
  }
  void synchronizeDevice(c10::DeviceIndex index) const override { wait_for(index); }

  c10::Stream getStream(c10::Device device) const override { return stream(device, current_[checked(device.index())]); }
  c10::Stream getDefaultStream(c10::Device device) const override { return stream(device, 0); }
  c10::Stream getNewStream(c10::Device device, int) const override { return stream(device, ++newest_); }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override { return getNewStream(device, 0); }
  c10::Stream exchangeStream(c10::Stream next) const override {
    return stream(next.device(), std::exchange(current_[checked(next.device_index())], next.id()));
  }
  bool queryStream(const c10::Stream& stream) const override { return Marker(stream.device_index(), false).query(); }
  void synchronizeStream(const c10::Stream& stream) const override { wait_for(stream.device_index()); }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex index, c10::EventFlag flag) const override {
    const bool timed = static_cast<int>(flag) & 1;  // The bit's name differs between releases of torch.
    destroyEvent(std::exchange(*event, new Marker(stream.device_index(), timed)), index);
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<Marker*>(event); }
  void block(void* event, const c10::Stream& stream) const override {
    // In its own queue, later work is behind the event already.
    if (event && marker_at(event).index != stream.device_index()) marker_at(event).synchronize();
  }
  bool queryEvent(void* event) const override { return marker_at(event).query(); }
  void synchronizeEvent(void* event) const override { marker_at(event).synchronize(); }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return marker_at(start).milliseconds_until(marker_at(end));
  }

 private:
  static c10::Stream stream(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, {kPlugin, checked(device.index())}, id);
  }

  static inline thread_local std::array<c10::StreamId, 128> current_{};  // for any DeviceIndex
  static inline std::atomic<c10::StreamId> newest_ = 0;
};

// What `torch.autograd.profiler.profile(use_device=...)` times ops with.
class Timers final : public torch::profiler::impl::ProfilerStubs {
  using Event = torch::profiler::impl::ProfilerVoidEventStub;

  bool enabled() const override { return true; }
  void record(c10::DeviceIndex* index, Event* event, int64_t* host_nanoseconds) const override {
    *event = std::make_shared<Marker>(current_index, true);
    if (index) *index = current_index;
    if (host_nanoseconds) *host_nanoseconds = c10::getTime();
  }
  float elapsed(const Event* start, const Event* end) const override {  // in microseconds
    marker_at(end->get()).synchronize();
    return 1000 * marker_at(start->get()).milliseconds_until(marker_at(end->get()));
  }
  void synchronize() const override { wait_for(current_index); }
  void onEachDevice(std::function<void(int)> function) const override {
    for (int index = 0; index < std::ssize(queues); ++index) {
      const c10::DeviceGuard selected({kPlugin, c10::DeviceIndex(index)});
      function(index);
    }
  }
  void mark(const char*) const override {}
  void rangePush(const char*) const override {}
  void rangePop() const override {}
};

void register_guard(const py::list& all_queues, py::function place_of) {
  for (const py::handle queue : all_queues) queues.push_back(queue.inc_ref());
  check_index = place_of.release();
  is_asynchronous = queues[0].attr("is_asynchronous").cast<bool>();
  c10::impl::registerDeviceGuard(kPlugin, new Guard);
  torch::profiler::impl::registerPrivateUse1Methods(new Timers);
}

const Binding guard_binding([](py::module_& module) { module.def("register_guard", register_guard); });

}  // namespace
}  // namespace pyboost
