// Looks for an infinity or a NaN among the results of a fallback, as float_status.py does in Python.
#pragma once

#include <ATen/core/ivalue.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "devices/cpu/vectors.h"

namespace pyboost {

// Both have every bit of the exponent set. Adding its lowest bit then carries into the sign, so no step has a branch.
template <class Bits>
PYBOOST_VECTORISED bool are_finite(const char* bytes, int64_t count, Bits exponent) {
  constexpr int64_t kLanes = 64 / sizeof(Bits);  // At -O2, g++ vectorises only a loop of known length.
  const Bits lowest = exponent & -exponent;
  Bits carries[kLanes] = {}, all = 0;
  const auto carry = [&](int64_t at) {
    Bits bits;
    std::memcpy(&bits, bytes + at * sizeof(Bits), sizeof(Bits));
    return static_cast<Bits>((bits & exponent) + lowest);
  };
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
#pragma GCC unroll 32
    for (int64_t lane = 0; lane < kLanes; ++lane) carries[lane] |= carry(at + lane);
  }
  for (; at < count; ++at) all |= carry(at);
  for (const Bits lane : carries) all |= lane;
  return !(all >> (8 * sizeof(Bits) - 1));
}

template <class Bits>
bool are_finite(const at::Tensor& tensor, Bits exponent) {
  constexpr int64_t kGrain = 1 << 16;
  const at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
  const auto* bytes = static_cast<const char*>(dense.const_data_ptr());
  std::atomic<bool> finite = true;
  auto scan = [&](int64_t start, int64_t stop) {
    if (!are_finite(bytes + start * sizeof(Bits), stop - start, exponent)) finite = false;
  };
  const auto run = [](int64_t start, int64_t stop, void* work) { (*static_cast<decltype(scan)*>(work))(start, stop); };
  TORCH_CHECK(!torch_parallel_for(0, dense.nbytes() / sizeof(Bits), kGrain, run, &scan), "torch's threads failed");
  return finite;
}

inline bool is_finite(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested() || tensor._is_zerotensor())
    return true;
  switch (const auto type = c10::toRealValueType(tensor.scalar_type())) {
    case at::kHalf:
      return are_finite<uint16_t>(tensor, 0x7c00);
    case at::kBFloat16:
      return are_finite<uint16_t>(tensor, 0x7f80);
    case at::kFloat:
      return are_finite<uint32_t>(tensor, 0x7f80'0000);
    case at::kDouble:
      return are_finite<uint64_t>(tensor, 0x7ff0'0000'0000'0000);
    default:
      return !c10::isFloat8Type(type) || is_finite(tensor.to(at::kFloat));
  }
}

inline bool are_finite(c10::ArrayRef<c10::IValue> values) {
  return std::all_of(values.begin(), values.end(), [](const c10::IValue& value) {
    return value.isTensor() ? is_finite(value.toTensor()) : !value.isTensorList() || are_finite(value.toListRef());
  });
}

}  // namespace pyboost
