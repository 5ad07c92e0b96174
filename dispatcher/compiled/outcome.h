// How a call was served, for the report. hooks/report.py has the words for each, in this order.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace pyboost {

enum class Outcome : uint8_t {
  kDirect,
  // The call skipped torch's parser, and went to its dispatcher.
  kNoKernel,
  kKernelDeclined,
  kTensor,
  kAutocast,
  kProfiler,
  kOverridden,
  kHistory,
  // The call went to torch's own function.
  kMode,
  kArguments,
  kGraph,
  kNoEntry,
  kCount,
};

using Counts = std::array<uint64_t, size_t(Outcome::kCount)>;

// Why this thread's latest call was not direct. A caller that wants to know sets it to kDirect first.
inline thread_local Outcome outcome = Outcome::kDirect;

// Converts to whatever a function returns when it declines: false, null or an undefined tensor.
struct Declined {
  explicit Declined(Outcome why) { outcome = why; }

  template <class Result>
  operator Result() const {
    return Result();
  }
};

}  // namespace pyboost
