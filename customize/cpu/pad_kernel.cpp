// Pad fills a piece of the output, and copies the input over it while it is in the cache. So memory is written once.
#include "customize/cpu/rows.h"

namespace pyboost {
namespace {

// `line` holds the value over and over.
PYBOOST_VECTORISED void fill(char* out, int64_t bytes, const char* __restrict line) {
  int64_t at = 0;
  for (; at + 64 <= bytes; at += 64) copy_line(out + at, line);
  std::memcpy(out + at, line, bytes - at);
}

// Copies `count` whole slices along `axis`, which is not the innermost, to where the first of them lands.
void place_slices(const Axis* axis, const Axis* row, const char* in, char* out, int64_t count) {
  const Axis* inner = axis - 1;
  out += inner->before * inner->out_step;
  if (inner == row) return copy_rows(out, axis->out_step, in, axis->step, row->size, count);
  for (int64_t index = 0; index < count; ++index) {
    place_slices(inner, row, in + index * axis->step, out + index * axis->out_step, inner->size);
  }
}

// Copies the part of the input that lands in the bytes [from, to) of the block that `axis` spans at `out`.
void place_range(const Axis* axis, const Axis* row, const char* in, char* out, int64_t from, int64_t to) {
  const int64_t step = axis->out_step, start = axis->before * step;
  out += start;
  from = std::max<int64_t>(from - start, 0);
  to = std::min(to - start, axis->size * step);
  if (from >= to) return;
  if (axis == row) return copy_bytes(out + from, in + from, to - from);
  for_slices(
      from, to, step,
      [&](int64_t index, int64_t head, int64_t tail) {
        place_range(axis - 1, row, in + index * axis->step, out + index * step, head, tail);
      },
      [&](int64_t index, int64_t count) {
        place_slices(axis, row, in + index * axis->step, out + index * step, count);
      });
}

}  // namespace

void pad_kernel(const Source& source, c10::IntArrayRef before, const char* value, c10::IntArrayRef shape, char* out,
                int64_t from, int64_t to) {
  const auto axes = merge_axes(source, before, shape);
  char line[sizeof(Line)];
  for (size_t at = 0; at < sizeof line; ++at) line[at] = value[at & (source.width - 1)];
  for (int64_t at = from * source.width, end = to * source.width; at < end; at += kCachedBytes) {
    const int64_t bytes = std::min(end - at, kCachedBytes);
    fill(out + at, bytes, line);
    place_range(&axes.back(), &axes.front(), source.data, out, at, at + bytes);
  }
}

}  // namespace pyboost
