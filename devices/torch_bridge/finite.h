// Looks for an infinity or a NaN among the results of a fallback. float_status.py says when, and why.
#pragma once

#include <ATen/core/ivalue.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstring>

#include "devices/cpu/vectors.h"

namespace pyboost {

// Both have every bit of the exponent set, so adding its lowest bit carries into the sign. That needs no branch, and
// serves all the numbers in a word at once: `exponents` has the bits of each.
PYBOOST_VECTORISED inline bool are_finite(const char* bytes, int64_t size, uint64_t exponents) {
  constexpr int64_t kLanes = 8,
                    kStep = kLanes * sizeof(uint64_t);  // At -O2, g++ vectorises only a loop of known length.
  const uint64_t lowest = exponents & ~(exponents << 1), signs = (exponents << 1) & ~exponents;
  uint64_t carries[kLanes] = {}, rest[kLanes] = {}, all = 0;
  int64_t at = 0;
  for (; at + kStep <= size; at += kStep) {
#pragma GCC unroll 8
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      uint64_t word;
      std::memcpy(&word, bytes + at + lane * sizeof(word), sizeof(word));
      carries[lane] |= (word & exponents) + lowest;
    }
  }
  if (at < size) std::memcpy(rest, bytes + at, size - at);
  for (int64_t lane = 0; lane < kLanes; ++lane) all |= carries[lane] | ((rest[lane] & exponents) + lowest);
  return !(all & signs);
}

inline bool are_finite(const at::Tensor& tensor, uint64_t exponents) {
  const at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
  return are_finite(static_cast<const char*>(dense.const_data_ptr()), dense.nbytes(), exponents);
}

inline bool is_finite(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested() || tensor._is_zerotensor())
    return true;
  switch (const auto type = c10::toRealValueType(tensor.scalar_type())) {
    case at::kHalf:
      return are_finite(tensor, 0x7c00'7c00'7c00'7c00);
    case at::kBFloat16:
      return are_finite(tensor, 0x7f80'7f80'7f80'7f80);
    case at::kFloat:
      return are_finite(tensor, 0x7f80'0000'7f80'0000);
    case at::kDouble:
      return are_finite(tensor, 0x7ff0'0000'0000'0000);
    default:
      return !c10::isFloat8Type(type) || is_finite(tensor.to(at::kFloat));
  }
}

inline bool are_finite(c10::ArrayRef<c10::IValue> values) {
  return std::all_of(values.begin(), values.end(), [](const c10::IValue& value) {
    return value.isTensor() ? is_finite(value.toTensor()) : !value.isTensorList() || are_finite(value.toListRef());
  });
}

// For the result of one of IEEE 754's own operations: whether the threads that computed it have raised no flag. A flag
// that other work left raised costs one scan. So does a small result, and a 16-bit one, which software may have
// rounded.
inline bool is_unflagged(const at::Tensor& result) {
  constexpr int kFlags = FE_OVERFLOW | FE_DIVBYZERO | FE_INVALID;
  constexpr int64_t kLarge = 1 << 16;  // From here on, the op itself has woken torch's threads.
  if (result.numel() < kLarge || (result.dtype() != at::kFloat && result.dtype() != at::kDouble)) return false;
  std::atomic<bool> raised = false;
  const auto take_flags = [](int64_t, int64_t, void* raised) {
    if (!std::fetestexcept(kFlags)) return;
    std::feclearexcept(kFlags);
    *static_cast<std::atomic<bool>*>(raised) = true;
  };
  TORCH_CHECK(!torch_parallel_for(0, kLarge, 1, take_flags, &raised), "torch's threads failed");
  return !raised;
}

}  // namespace pyboost
