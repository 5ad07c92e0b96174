// The kernels of Mul, Pad and Tile. Each makes one pass over a contiguous output of the shape `shape`, and can write
// any range [from, to) of its elements, so that threads split one long row as easily as many short ones.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/ArrayRef.h>

namespace pyboost {

// A contiguous operand of Mul, which broadcasts to the output.
struct Factor {
  const void* data;
  c10::ScalarType dtype;
  c10::IntArrayRef shape;
};

// The input of Pad or Tile, with the rank of the output and any strides.
struct Source {
  const char* data;
  int64_t width;  // of an element, in bytes
  c10::IntArrayRef shape, strides;
};

constexpr int64_t kWidestElement = 16;

// Products in 16-bit floats and complex types are left to ATen, whose rounding depends on the path that it takes.
constexpr bool can_multiply_in(c10::ScalarType dtype) { return dtype <= c10::kDouble && dtype != c10::kHalf; }

constexpr bool can_be_factor(c10::ScalarType dtype) {
  return dtype <= c10::kDouble || dtype == c10::kBool || dtype == c10::kBFloat16;
}

// The dtypes of Pad and Tile. torch's copy turns each byte of a bool into 0 or 1, so that is left to it.
constexpr bool can_move_bytes(c10::ScalarType dtype) {
  return dtype <= c10::kDouble || dtype == c10::kBFloat16 || dtype == c10::kComplexFloat ||
         dtype == c10::kComplexDouble;
}

// `dtype` is the one that the factors promote to.
void mul_kernel(Factor x, Factor y, c10::ScalarType dtype, c10::IntArrayRef shape, char* out, int64_t from, int64_t to);

// `value` points to the bytes of one element.
void pad_kernel(const Source& source, c10::IntArrayRef before, const char* value, c10::IntArrayRef shape, char* out,
                int64_t from, int64_t to);

void tile_kernel(const Source& source, c10::IntArrayRef shape, char* out, int64_t from, int64_t to);

}  // namespace pyboost
