// torch's CPU allocator in a boosted process: large tensors go on the heap of heap.h, and the rest where they did.
//
// Once it is torch's allocator it stays so, and `boost(False)` only makes it pass every request on. oneDNN frees its
// buffers through whichever allocator is torch's by then, so that one must know the blocks of both.
#include <c10/core/CPUAllocator.h>
#include <pthread.h>
#include <signal.h>

#include <chrono>
#include <future>
#include <mutex>
#include <thread>

#include "devices/cpu/heap.h"
#include "devices/cpu/output.h"
#include "dispatcher/compiled/module.h"

namespace pyboost {
namespace {

constexpr size_t kLeastBytes = 128 << 10;  // malloc keeps smaller blocks warm by itself.
constexpr std::chrono::seconds kPeriod{2};

class WarmAllocator;
WarmAllocator* ours = nullptr;  // It is never freed, since tensors outlive this library's globals.

// Decides how much of the heap may be idle. While tensors come and go, that and the part in use come to at most 1.25
// times the recent peak of the second. A thread, which lives only while some is idle, ends each period by giving back
// what the period did not need.
class WarmAllocator final : public c10::Allocator {
 public:
  explicit WarmAllocator(size_t capacity) : heap_(capacity) {}

  // With 0, it serves nothing.
  void set_most_idle(size_t bytes) {
    const std::lock_guard lock(mutex_);
    most_idle_ = bytes;
    heap_.trim(bytes);
  }

  std::pair<size_t, size_t> in_use_and_idle() {
    const std::lock_guard lock(mutex_);
    return {heap_.in_use(), heap_.idle()};
  }

  c10::DataPtr allocate(size_t bytes) override {
    char* const block = bytes >= kLeastBytes ? take(bytes) : nullptr;
    if (!block) return theirs_->allocate(bytes);
    c10::profiledCPUMemoryReporter().New(block, bytes);
    return {block, block, release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  // Pages that two processes share are warm for neither, and Python warns of a fork that leaves a thread behind.
  void before_fork() {
    mutex_.lock();
    heap_.trim(0);
    stop_timer();
  }

  void after_fork() { mutex_.unlock(); }

 private:
  static void release(void* block) {
    if (!ours->heap_.holds(block)) return ours->theirs_->raw_deallocate(block);
    c10::profiledCPUMemoryReporter().Delete(block);
    ours->give_back(static_cast<char*>(block));
  }

  char* take(size_t bytes) {
    const std::lock_guard lock(mutex_);
    char* const block = most_idle_ ? heap_.allocate(bytes) : nullptr;
    peak_ = std::max(peak_, heap_.in_use());
    const size_t recent = std::max(peak_, last_peak_);
    heap_.trim(block ? recent + recent / 4 - heap_.in_use() : 0);  // If it is full, malloc will need the memory.
    return block;
  }

  void give_back(char* block) {
    const std::lock_guard lock(mutex_);
    heap_.free(block);
    heap_.trim(most_idle_);
    if (heap_.idle() && !is_timing_ && !start_timer()) heap_.trim(0);
  }

  bool start_timer() {
    stop_timer();
    sigset_t all, before;  // The thread inherits the mask, and must take none of the program's signals.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      timer_ = std::thread([this, stop = stop_.get_future()] {
        while (stop.wait_for(kPeriod) == std::future_status::timeout && end_period()) continue;
      });
    } catch (const std::system_error&) {  // The process may have no more threads.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return is_timing_ = timer_.joinable();
  }

  void stop_timer() {
    stop_ = {};  // A broken promise makes its future ready.
    if (timer_.joinable()) timer_.join();
    is_timing_ = false;
  }

  // Returns whether to time another. It must not wait for the lock, whose holder may be waiting for this thread.
  bool end_period() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return true;
    heap_.trim(peak_ - heap_.in_use());
    last_peak_ = std::exchange(peak_, heap_.in_use());
    return is_timing_ = heap_.idle();
  }

  c10::Allocator* const theirs_ = c10::GetDefaultCPUAllocator();
  std::mutex mutex_;
  Heap heap_;
  size_t most_idle_ = 0, peak_ = 0, last_peak_ = 0;  // The peaks are of this period and the one before.
  std::thread timer_;
  std::promise<void> stop_;
  bool is_timing_ = false;
};

// False if someone has given torch an allocator of their own, which then stays.
bool keep_memory_warm(size_t capacity, size_t most_idle) {
  if (!ours && c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator()) {
    c10::SetCPUAllocator(warm_allocator = ours = new WarmAllocator(capacity));
    pthread_atfork([] { ours->before_fork(); }, [] { ours->after_fork(); }, [] { ours->after_fork(); });
  }
  if (ours) ours->set_most_idle(most_idle);
  return ours == c10::GetCPUAllocator();
}

const Binding allocator_binding([](py::module_& module) {
  module.def("keep_memory_warm", keep_memory_warm);
  module.def("stop_keeping_memory", [] { return ours ? ours->set_most_idle(0) : void(); });
  module.def("heap_bytes", [] { return ours ? ours->in_use_and_idle() : std::pair<size_t, size_t>(); });
});

}  // namespace
}  // namespace pyboost
