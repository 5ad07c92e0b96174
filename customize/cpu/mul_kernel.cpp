// Mul. torch casts a factor of another dtype into a whole new tensor; here it is cast piece by piece, on the stack.
// The loops are unrolled, since fewer instructions keep them ahead of torch's when another thread shares the core.
#include <c10/core/DynamicCast.h>
#include <c10/util/SmallVector.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <array>

#include "customize/cpu/kernels.h"
#include "devices/cpu/vectors.h"

#ifdef PYBOOST_X86_CLONES
#include <immintrin.h>
#endif

namespace pyboost {
namespace {

constexpr int64_t kPieceBytes = 2048;
constexpr int64_t kShortRow = 8;  // elements. A loop over fewer costs more to start than to run.

// Casts

template <class T>
using Cast = void (*)(T* to, const void* from, int64_t count);

template <class T, class From>
PYBOOST_VECTORISED void cast(T* __restrict to, const void* from, int64_t count) {
  using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;  // Any byte but 0 is true.
  const auto* values = static_cast<const Stored*>(from);
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(static_cast<From>(values[i]));
}

#ifdef PYBOOST_X86_CLONES
// The compiler does not find these instructions by itself.
template <class T>
__attribute__((target("avx2,f16c"))) void cast_halves(T* __restrict to, const void* from, int64_t count) {
  const auto* halves = static_cast<const uint16_t*>(from);
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + 8 <= count; i += 8) {
    const __m256 floats = _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves + i)));
    if constexpr (std::is_same_v<T, float>) {
      _mm256_storeu_ps(to + i, floats);
    } else {
      _mm256_storeu_pd(to + i, _mm256_cvtps_pd(_mm256_extractf128_ps(floats, 0)));
      _mm256_storeu_pd(to + i + 4, _mm256_cvtps_pd(_mm256_extractf128_ps(floats, 1)));
    }
  }
  for (; i < count; ++i) to[i] = _cvtsh_ss(halves[i]);
}
#endif

// The cast to T from the one of these types that is `dtype`. Only the pairs that promotion can ask for are compiled.
template <class T, class From, class... Others>
Cast<T> find_cast(c10::ScalarType dtype) {
  if constexpr (std::is_same_v<From, bool> || (std::is_integral_v<From> && std::is_floating_point_v<T>) ||
                (std::is_integral_v<From> == std::is_integral_v<T> && sizeof(From) < sizeof(T))) {
    if (dtype == c10::CppTypeToScalarType<From>::value) return cast<T, From>;
  }
  if constexpr (sizeof...(Others) > 0) return find_cast<T, Others...>(dtype);
  return nullptr;
}

template <class T>
Cast<T> cast_from(c10::ScalarType dtype) {
#ifdef PYBOOST_X86_CLONES
  if constexpr (std::is_floating_point_v<T>) {
    if (dtype == c10::kHalf && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c")) return cast_halves<T>;
  }
#endif
  return find_cast<T, bool, uint8_t, int8_t, int16_t, int32_t, int64_t, c10::Half, c10::BFloat16, float>(dtype);
}

// Products

// Rows of one factor. A step of 0 is a broadcast; along a row, the only other is 1.
template <class T>
struct Rows {
  const T* data;
  int64_t step, row_step;
};

template <class T, int64_t kStepOfX, int64_t kStepOfY>
PYBOOST_INLINE void multiply_stepping(T* __restrict out, Rows<T> x, Rows<T> y, int64_t length, int64_t count) {
  for (int64_t row = 0; row < count; ++row) {
    const T *left = x.data + row * x.row_step, *right = y.data + row * y.row_step;
#pragma GCC unroll 4
    for (int64_t i = 0; i < length; ++i) out[row * length + i] = left[i * kStepOfX] * right[i * kStepOfY];
  }
}

template <class T>
PYBOOST_VECTORISED void multiply_rows(T* __restrict out, const Rows<T>& x, const Rows<T>& y, int64_t length,
                                      int64_t count) {
  if (!x.step) return multiply_stepping<T, 0, 1>(out, x, y, length, count);
  if (!y.step) return multiply_stepping<T, 1, 0>(out, x, y, length, count);
  multiply_stepping<T, 1, 1>(out, x, y, length, count);
}

// For short rows, such as the channels of pixels. They must be few enough to stay in the cache.
template <class T>
void multiply_columns(T* __restrict out, Rows<T> x, Rows<T> y, int64_t length, int64_t count) {
  for (int64_t i = 0; i < length; ++i) {
    const T *left = x.data + i * x.step, *right = y.data + i * y.step;
#pragma GCC unroll 4
    for (int64_t row = 0; row < count; ++row) out[row * length + i] = left[row * x.row_step] * right[row * y.row_step];
  }
}

struct BroadcastAxis {
  int64_t size;
  std::array<int64_t, 2> steps;  // through each factor, in elements
  int64_t index = 0;
};

// At least two axes, innermost first. Neighbours are merged where the same factors broadcast along both.
c10::SmallVector<BroadcastAxis, 8> broadcast_axes(const std::array<Factor, 2>& factors, c10::IntArrayRef shape) {
  c10::SmallVector<BroadcastAxis, 8> axes;
  std::array<int64_t, 2> inside{1, 1};
  for (size_t back = 1; back <= shape.size(); ++back) {
    BroadcastAxis axis{shape[shape.size() - back], {0, 0}};
    if (axis.size == 1) continue;
    for (const int side : {0, 1}) {
      const c10::IntArrayRef own = factors[side].shape;
      if (back > own.size() || own[own.size() - back] == 1) continue;
      axis.steps[side] = inside[side];
      inside[side] *= axis.size;
    }
    if (!axes.empty() && !axis.steps[0] == !axes.back().steps[0] && !axis.steps[1] == !axes.back().steps[1]) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  while (axes.size() < 2) axes.push_back({1, {1, 1}});
  return axes;
}

template <class T>
void multiply(std::array<Factor, 2> factors, c10::IntArrayRef shape, T* out, int64_t from, int64_t to) {
  constexpr int64_t kPiece = kPieceBytes / sizeof(T);
  alignas(64) T pieces[2][kPiece];
  std::array<Cast<T>, 2> casts{};
  for (const int side : {0, 1}) {
    Factor& factor = factors[side];
    if (factor.dtype == c10::CppTypeToScalarType<T>::value) continue;
    if (c10::multiply_integers(factor.shape) == 1) {  // A 0-d factor need not promote: it may be the wider one.
      pieces[side][0] = c10::fetch_and_cast<T>(factor.dtype, factor.data);
      factor.data = pieces[side];
    } else {
      casts[side] = cast_from<T>(factor.dtype);
    }
  }

  if (shape.size() == 1 && !casts[0] && !casts[1]) {  // The commonest product needs no walk.
    const auto row = [&](const Factor& factor) {
      const int64_t step = factor.shape == shape;
      return Rows<T>{static_cast<const T*>(factor.data) + from * step, step, 0};
    };
    return multiply_rows(out + from, row(factors[0]), row(factors[1]), to - from, 1);
  }

  auto axes = broadcast_axes(factors, shape);
  BroadcastAxis &along = axes[0], &across = axes[1];
  for (int64_t rest = from, axis = 0; rest; rest /= axes[axis++].size) axes[axis].index = rest % axes[axis].size;

  const bool by_columns = along.size < kShortRow && across.size > along.size;
  while (from < to) {
    // The next block is a part of one row, or some whole rows.
    const int64_t most = casts[0] || casts[1] || by_columns ? std::min(to - from, kPiece) : to - from;
    const int64_t length = std::min(along.size - along.index, most);
    int64_t count = length == along.size ? across.size - across.index : 1;
    if (count * length > most) count = most / length;

    std::array<Rows<T>, 2> rows;
    for (const int side : {0, 1}) {
      int64_t offset = 0;
      for (const BroadcastAxis& axis : axes) offset += axis.index * axis.steps[side];
      rows[side] = {pieces[side], along.steps[side], across.steps[side]};
      if (casts[side]) {
        const char* start = static_cast<const char*>(factors[side].data) + offset * elementSize(factors[side].dtype);
        casts[side](pieces[side], start, (count - 1) * across.steps[side] + (length - 1) * along.steps[side] + 1);
      } else {
        rows[side].data = static_cast<const T*>(factors[side].data) + offset;
      }
    }
    if (by_columns) {
      multiply_columns(out + from, rows[0], rows[1], length, count);
    } else {
      multiply_rows(out + from, rows[0], rows[1], length, count);
    }

    from += count * length;
    along.index += length;
    across.index += count - 1;
    for (size_t axis = 0; axis + 1 < axes.size() && axes[axis].index == axes[axis].size; ++axis) {
      axes[axis].index = 0;
      ++axes[axis + 1].index;
    }
  }
}

}  // namespace

void mul_kernel(Factor x, Factor y, c10::ScalarType dtype, c10::IntArrayRef shape, char* out, int64_t from,
                int64_t to) {
  const auto as = [&]<class T>(T) { multiply<T>({x, y}, shape, reinterpret_cast<T*>(out), from, to); };
  switch (dtype) {
    case c10::kByte:
      return as(uint8_t{});
    case c10::kChar:
      return as(int8_t{});
    case c10::kShort:
      return as(int16_t{});
    case c10::kInt:
      return as(int32_t{});
    case c10::kLong:
      return as(int64_t{});
    case c10::kFloat:
      return as(float{});
    default:
      return as(double{});
  }
}

}  // namespace pyboost
