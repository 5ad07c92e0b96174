// What the kernels of Pad and Tile share. Both only move bytes, so both see their tensors as rows of bytes.
#pragma once

#include <c10/util/SmallVector.h>

#include <algorithm>
#include <cstring>

#include "customize/cpu/kernels.h"
#include "devices/cpu/vectors.h"

namespace pyboost {

constexpr int64_t kCachedBytes = 16 << 10;  // so many stay in the first-level cache, beside what they are made from
constexpr int64_t kLongRun = 32;            // rows

struct Axis {
  int64_t size, before, out_size;  // the input's extent, where it starts in the output, and the output's extent
  int64_t step, out_step;          // in bytes
};

// The axes, innermost first. The first counts the bytes of a row, and takes in as many axes as lie alike in both.
inline c10::SmallVector<Axis, 8> merge_axes(const Source& source, c10::IntArrayRef before, c10::IntArrayRef shape) {
  c10::SmallVector<Axis, 8> axes{{source.width, 0, source.width, 1, 1}};
  for (size_t index = shape.size(); index--;) {
    if (shape[index] == 1) continue;
    Axis& inner = axes.back();
    const int64_t size = source.shape[index], lead = before.empty() ? 0 : before[index];
    const int64_t step = source.strides[index] * source.width, run = inner.size;
    if (run == inner.out_size && (size == 1 || step == run * inner.step)) {
      inner = {run * size, run * lead, run * shape[index], inner.step, inner.out_step};
    } else {
      axes.push_back({size, lead, shape[index], step, inner.out_size * inner.out_step});
    }
  }
  return axes;
}

// Cuts the bytes [from, to) into slices of `step` bytes. `part(index, from, to)` gets each slice that the range covers
// in part, with bounds that count from its start, and `whole(index, count)` gets the run of those between.
template <class Part, class Whole>
void for_slices(int64_t from, int64_t to, int64_t step, const Part& part, const Whole& whole) {
  if (from >= to) return;
  int64_t first = from / step;
  const int64_t last = to / step, head = from % step, tail = to % step;
  if (first == last) return part(first, head, tail);
  if (head) part(first++, head, step);
  if (first < last) whole(first, last - first);
  if (tail) part(last, 0, tail);
}

// Cuts a block of the input into runs along one axis, and calls `run(in, out, along, length)` for each. The block spans
// the axes from `inner` to `outer`, and has `count` slices along that.
template <class Run>
void for_runs(const Axis* inner, const Axis* outer, int64_t count, const char* in, char* out, const Run& run) {
  const auto extent = [&](const Axis* axis) { return axis == outer ? count : axis->size; };
  // The output is in the cache, so any order will do, and a short run would not pay for its call.
  const Axis* along = inner;
  for (const Axis* axis = inner + 1; axis <= outer && extent(along) < kLongRun; ++axis) {
    if (extent(axis) > extent(along)) along = axis;
  }
  const auto walk = [&](const auto& walk, const Axis* axis, const char* in, char* out) -> void {
    if (axis == along) --axis;
    if (axis < inner) return run(in, out, *along, extent(along));
    for (int64_t index = 0; index < extent(axis); ++index) {
      walk(walk, axis - 1, in + index * axis->step, out + index * axis->out_step);
    }
  };
  walk(walk, outer, in, out);
}

// No wider than AVX2's: g++ moves a vector that fits no register through the stack. It is a typedef, since in
// an alias clang ignores `aligned(1)`.
typedef char Vector __attribute__((vector_size(32), aligned(1), may_alias));
static_assert(alignof(Vector) == 1);
constexpr int64_t kVector = sizeof(Vector);

PYBOOST_INLINE void copy_vector(char* to, const char* from) {
  *reinterpret_cast<Vector*>(to) = *reinterpret_cast<const Vector*>(from);
}

// A row of kWord to 2 * kWord bytes is two moves, which may overlap.
template <int64_t kWord>
PYBOOST_INLINE void copy_short_rows(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t bytes,
                                    int64_t count) {
  for (int64_t row = 0; row < count; ++row) {
    std::memcpy(to + row * to_step, from + row * from_step, kWord);
    if (bytes > kWord) std::memcpy(to + row * to_step + bytes - kWord, from + row * from_step + bytes - kWord, kWord);
  }
}

// Copies `count` rows of `bytes` bytes. A call of memcpy for each would cost more than a short row does.
PYBOOST_VECTORISED static void copy_rows(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t bytes,
                                         int64_t count) {
  if (bytes < 2) return copy_short_rows<1>(to, to_step, from, from_step, bytes, count);
  if (bytes < 4) return copy_short_rows<2>(to, to_step, from, from_step, bytes, count);
  if (bytes < 8) return copy_short_rows<4>(to, to_step, from, from_step, bytes, count);
  if (bytes < 16) return copy_short_rows<8>(to, to_step, from, from_step, bytes, count);
  if (bytes <= 32) return copy_short_rows<16>(to, to_step, from, from_step, bytes, count);
  for (int64_t row = 0; row < count; ++row) {
    char* target = to + row * to_step;
    const char* source = from + row * from_step;
    // Between the first vector and the last, the stores are aligned.
    copy_vector(target, source);
    int64_t at = kVector - reinterpret_cast<uintptr_t>(target) % kVector;
    for (; at < bytes - 2 * kVector; at += 2 * kVector) {
      copy_vector(target + at, source + at);
      copy_vector(target + at + kVector, source + at + kVector);
    }
    if (at < bytes - kVector) copy_vector(target + at, source + at);
    copy_vector(target + bytes - kVector, source + bytes - kVector);
  }
}

// Copies a block as `for_runs` takes it, whose innermost axis is `row`.
inline void copy_block(const Axis* row, const Axis* outer, int64_t count, const char* in, char* out) {
  for_runs(row + 1, outer, count, in, out, [&](const char* from, char* to, const Axis& along, int64_t length) {
    copy_rows(to, along.out_step, from, along.step, row->size, length);
  });
}

inline void copy_bytes(char* to, const char* from, int64_t bytes) {
  if (bytes > 0) copy_rows(to, 0, from, 0, bytes, 1);
}

}  // namespace pyboost
