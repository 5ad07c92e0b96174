// Tile writes one period along each axis from the input, and the output then copies itself in ever longer runs.
#include "customize/cpu/rows.h"

namespace pyboost {
namespace {

constexpr int64_t kLongPeriod = 256 << 10;  // bytes; it would leave the second-level cache before it is read again
constexpr int64_t kLongRow = 256;

// Continues the first `period` bytes of each of `count` rows until the row has `bytes`.
void repeat_rows(char* out, int64_t step, int64_t count, int64_t period, int64_t bytes) {
  for (int64_t done = period, run = period; done < bytes;) {
    copy_rows(out + done, step, out, step, std::min(run, bytes - done), count);
    done += run;
    if (done <= kCachedBytes) run = done;
  }
}

void tile_range(const Axis* axis, const Axis* row, const char* in, char* out, int64_t from, int64_t to);

// Writes `count` whole slices along `axis`, which is not the innermost. Small ones go as many at a time as stay cached.
void tile_slices(const Axis* axis, const Axis* row, const char* in, char* out, int64_t count) {
  const int64_t step = axis->out_step;
  if (step > kCachedBytes) {
    for (int64_t index = 0; index < count; ++index) {
      tile_range(axis - 1, row, in + index * axis->step, out + index * step, 0, step);
    }
    return;
  }
  const int64_t most = count * step <= kCachedBytes ? count : kCachedBytes / step;
  for (int64_t first = 0; first < count; first += most) {
    const int64_t slices = std::min(most, count - first);
    char* const start = out + first * step;
    copy_block(row, axis, slices, in + first * axis->step, start);
    for (const Axis* tiled = row; tiled < axis; ++tiled) {
      if (tiled->size == tiled->out_size) continue;
      for_runs(tiled + 1, axis, slices, in, start, [&](const char*, char* to, const Axis& along, int64_t length) {
        repeat_rows(to, along.out_step, length, tiled->size * tiled->out_step, tiled->out_size * tiled->out_step);
      });
    }
  }
}

// Writes the bytes [from, to) of the one period along `axis` that starts at `out`.
void tile_period(const Axis* axis, const Axis* row, const char* in, char* out, int64_t from, int64_t to) {
  if (axis == row) return copy_bytes(out + from, in + from, to - from);
  const int64_t step = axis->out_step;
  for_slices(
      from, to, step,
      [&](int64_t index, int64_t head, int64_t tail) {
        tile_range(axis - 1, row, in + index * axis->step, out + index * step, head, tail);
      },
      [&](int64_t index, int64_t count) {
        tile_slices(axis, row, in + index * axis->step, out + index * step, count);
      });
}

// Writes the bytes [from, to) of the block that `axis` spans at `out`.
void tile_range(const Axis* axis, const Axis* row, const char* in, char* out, int64_t from, int64_t to) {
  const int64_t period = axis->size * axis->out_step;
  // The input is smaller than a long period, and so the nearer source, unless its rows are too short to copy fast.
  const bool repeats = period < kLongPeriod || row->size < kLongRow;
  const int64_t end = repeats ? std::min(to, from + period) : to;
  for (int64_t start = from - from % period; start < end; start += period) {
    tile_period(axis, row, in, out + start, std::max<int64_t>(from - start, 0), std::min(end - start, period));
  }
  if (repeats) repeat_rows(out + from, 0, 1, period, to - from);
}

}  // namespace

void tile_kernel(const Source& source, c10::IntArrayRef shape, char* out, int64_t from, int64_t to) {
  const auto axes = merge_axes(source, {}, shape);
  tile_range(&axes.back(), &axes.front(), source.data, out, from * source.width, to * source.width);
}

}  // namespace pyboost
