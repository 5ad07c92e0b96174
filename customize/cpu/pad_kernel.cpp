// Pad writes its output from start to end, so memory is written once. Between long rows it fills the gaps. For short
// ones it fills a piece of the output, and copies them over that while it is in the cache.
#include "customize/cpu/rows.h"

namespace pyboost {
namespace {

constexpr int64_t kGapsFrom = 1024;  // bytes in a row

// `values` is a vector that holds the value over and over.
PYBOOST_VECTORISED void fill(char* out, int64_t bytes, const char* __restrict values) {
  if (bytes < kVector) return void(std::memcpy(out, values, bytes));
#pragma GCC unroll 4
  for (int64_t at = 0; at < bytes - kVector; at += kVector) copy_vector(out + at, values);
  copy_vector(out + bytes - kVector, values);
}

struct Padder {
  const Axis* row;
  const char* values;
  char* written;  // All of the output before this is final.

  void fill_to(char* end) {
    if (end > written) fill(written, end - written, values);
    written = end;
  }

  void place_row(const char* in, char* out, int64_t bytes) {
    fill_to(out);
    copy_bytes(out, in, bytes);
    written += bytes;
  }

  // Places `count` whole slices along `axis`, which is not the innermost. The first of them lands at `out`.
  void place_slices(const Axis* axis, const char* in, char* out, int64_t count) {
    fill_to(out + count * axis->out_step);
    for (const Axis* inner = row; inner < axis; ++inner) out += inner->before * inner->out_step;
    copy_block(row, axis, count, in, out);
  }

  // Places the part of the input that lands in the bytes [from, to) of the block that `axis` spans at `out`.
  void place_range(const Axis* axis, const char* in, char* out, int64_t from, int64_t to) {
    const int64_t step = axis->out_step, start = axis->before * step;
    out += start;
    from = std::max<int64_t>(from - start, 0);
    to = std::min(to - start, axis->size * step);
    if (from >= to) return;
    if (axis == row) return place_row(in + from, out + from, to - from);
    const auto place_part = [&](int64_t index, int64_t head, int64_t tail) {
      place_range(axis - 1, in + index * axis->step, out + index * step, head, tail);
    };
    for_slices(from, to, step, place_part, [&](int64_t first, int64_t count) {
      if (row->size < kGapsFrom) return place_slices(axis, in + first * axis->step, out + first * step, count);
      for (int64_t index = first; index < first + count; ++index) place_part(index, 0, step);
    });
  }
};

}  // namespace

void pad_kernel(const Source& source, c10::IntArrayRef before, const char* value, c10::IntArrayRef shape, char* out,
                int64_t from, int64_t to) {
  const auto axes = merge_axes(source, before, shape);
  char values[kVector];
  for (int64_t at = 0; at < kVector; ++at) values[at] = value[at & (source.width - 1)];
  from *= source.width;
  to *= source.width;
  Padder padder{&axes.front(), values, out + from};
  const int64_t piece = axes.front().size < kGapsFrom ? kCachedBytes : to - from;
  for (; from < to; from += piece) {
    padder.place_range(&axes.back(), source.data, out, from, std::min(from + piece, to));
  }
  padder.fill_to(out + to);
}

}  // namespace pyboost
