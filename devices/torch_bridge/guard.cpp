// Streams, events and the profiler's timers, as torch's C++ asks for them. All streams share the one queue of queue.py.
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ApproximateClock.h>
#include <torch/csrc/profiler/stubs/base.h>

#include <atomic>
#include <chrono>

#include "devices/torch_bridge/adopted.h"
#include "dispatcher/compiled/module.h"

namespace pyboost {
namespace {

py::handle queue;              // never freed
bool is_asynchronous = false;  // If not, all work is done by the time anyone asks, and Python need not be called.

template <class Result = void, class... Arguments>
Result ask(py::handle self, const char* method, const Arguments&... arguments) {
  const WithGil gil;
  return self.attr(method)(arguments...).template cast<Result>();
}

// A point in the queue.
class Marker {
 public:
  explicit Marker(bool timed) {
    if (!is_asynchronous) return;
    const WithGil gil;
    event_ = queue.attr("record")(timed).release();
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

 private:
  py::handle event_;
  const std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

Marker& marker_at(void* event) { return *static_cast<Marker*>(event); }

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kPlace.type(); }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return kPlace; }
  c10::Device exchangeDevice(c10::Device device) const override { return checked(device); }
  void setDevice(c10::Device device) const override { checked(device); }
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  void synchronizeDevice(c10::DeviceIndex index) const override {
    checked({type(), index});
    ask(queue, "synchronize");
  }

  c10::Stream getStream(c10::Device device) const override { return stream(device, current_); }
  c10::Stream getDefaultStream(c10::Device device) const override { return stream(device, 0); }
  c10::Stream getNewStream(c10::Device device, int) const override { return stream(device, ++newest_); }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override { return getNewStream(device, 0); }
  c10::Stream exchangeStream(c10::Stream next) const override {
    return stream(kPlace, std::exchange(current_, next.id()));
  }
  bool queryStream(const c10::Stream&) const override { return Marker(false).query(); }
  void synchronizeStream(const c10::Stream&) const override { ask(queue, "synchronize"); }

  void record(void** event, const c10::Stream&, c10::DeviceIndex index, c10::EventFlag flag) const override {
    const bool timed = static_cast<int>(flag) & 1;  // The bit's name differs between releases of torch.
    destroyEvent(std::exchange(*event, new Marker(timed)), index);
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<Marker*>(event); }
  void block(void*, const c10::Stream&) const override {}  // Later work is behind the event already.
  bool queryEvent(void* event) const override { return marker_at(event).query(); }
  void synchronizeEvent(void* event) const override { marker_at(event).synchronize(); }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    return marker_at(start).milliseconds_until(marker_at(end));
  }

 private:
  static c10::Device checked(c10::Device device) {
    if (device.index() > 0) ask(queue, "check_device", int{device.index()});  // It words the error.
    return kPlace;
  }
  static c10::Stream stream(c10::Device device, c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, checked(device), id);
  }

  static inline thread_local c10::StreamId current_ = 0;
  static inline std::atomic<c10::StreamId> newest_ = 0;
};

// What `torch.autograd.profiler.profile(use_device=...)` times ops with.
class Timers final : public torch::profiler::impl::ProfilerStubs {
  using Event = torch::profiler::impl::ProfilerVoidEventStub;

  bool enabled() const override { return true; }
  void record(c10::DeviceIndex* index, Event* event, int64_t* host_nanoseconds) const override {
    *event = std::make_shared<Marker>(true);
    if (index) *index = 0;
    if (host_nanoseconds) *host_nanoseconds = c10::getTime();
  }
  float elapsed(const Event* start, const Event* end) const override {  // in microseconds
    marker_at(end->get()).synchronize();
    return 1000 * marker_at(start->get()).milliseconds_until(marker_at(end->get()));
  }
  void synchronize() const override { ask(queue, "synchronize"); }
  void onEachDevice(std::function<void(int)> function) const override { function(0); }
  void mark(const char*) const override {}
  void rangePush(const char*) const override {}
  void rangePop() const override {}
};

void register_guard(py::object python_queue) {
  queue = python_queue.release();
  is_asynchronous = queue.attr("is_asynchronous").cast<bool>();
  c10::impl::registerDeviceGuard(kPlace.type(), new Guard);
  torch::profiler::impl::registerPrivateUse1Methods(new Timers);
}

const Binding guard_binding([](py::module_& module) { module.def("register_guard", register_guard); });

}  // namespace
}  // namespace pyboost
