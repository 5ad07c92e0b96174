// Allocates the output of a direct path, and has it written: if it is large, on huge pages and by torch's threads.
#pragma once

#include <ATen/Dispatch_v2.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <c10/util/accumulate.h>
#include <sys/mman.h>
#include <torch/csrc/stable/c/shim.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "devices/cpu/pool.h"
#include "dispatcher/compiled/gil.h"
#include "dispatcher/compiled/guards.h"

namespace pyboost {

constexpr int64_t kBytesPerThread = 64 << 10;  // less would not pay for waking it
constexpr int64_t kHugePagesFrom = 4 << 20;    // the least that is sure to hold a whole huge page
constexpr int64_t kMostElements = int64_t{1} << 36;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kSmallBytes = 0;  // The slack of a small block would hide an overrun.
#else
constexpr size_t kSmallBytes = 64 << 10;
#endif

inline c10::Allocator* warm_allocator = nullptr;  // that of allocator.cpp, once it is torch's

// The number of elements, if each extent is positive and no count of the bytes can overflow.
inline std::optional<int64_t> count_elements(at::IntArrayRef shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent <= 0 || __builtin_mul_overflow(count, extent, &count) || count > kMostElements) return {};
  }
  return count;
}

// Contiguous to the letter: even the stride of an axis of extent 1 can steer torch's choice of the output's.
inline bool is_row_major(const Tensor& tensor) {
  int64_t stride = 1;
  for (int64_t axis = tensor.dim(); axis--; stride *= tensor.sizes()[axis]) {
    if (tensor.strides()[axis] != stride) return false;
  }
  return true;
}

inline c10::DataPtr allocate_small(size_t bytes) {
  void* const data = BlockPool::take(bytes);
  return {data, data, BlockPool::give, at::kCPU};
}

// An ordinary tensor with room for `count` elements, and as yet no shape.
inline at::TensorBase allocate_flat(int64_t count, at::ScalarType dtype) {
  const size_t bytes = count * c10::elementSize(dtype);
  c10::Allocator* allocator = c10::GetCPUAllocator();
  const bool is_small =
      bytes <= kSmallBytes && (allocator == warm_allocator || allocator == c10::GetDefaultCPUAllocator());
  c10::Storage storage(c10::make_intrusive<Pooled<c10::StorageImpl>>(
      c10::StorageImpl::use_byte_size_t(), bytes, is_small ? allocate_small(bytes) : allocator->allocate(bytes),
      allocator,
      /*resizable=*/true));
  return at::detail::make_tensor_base<Pooled<c10::TensorImpl>>(std::move(storage), DispatchKeySet(DispatchKey::CPU),
                                                               c10::scalarTypeToTypeMeta(dtype));
}

// `count_elements` must have accepted the shape.
C10_NOINLINE inline at::TensorBase allocate(at::IntArrayRef shape, at::ScalarType dtype) {
  at::TensorBase tensor = allocate_flat(c10::multiply_integers(shape), dtype);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
  return tensor;
}

// The strides must leave no gaps.
C10_NOINLINE inline at::TensorBase allocate(at::IntArrayRef shape, at::IntArrayRef strides, at::ScalarType dtype) {
  at::TensorBase tensor = allocate_flat(c10::multiply_integers(shape), dtype);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(shape, strides);
  return tensor;
}

inline at::TensorBase allocate_like(const Tensor& model, at::ScalarType dtype) {
  return allocate(model.sizes(), model.strides(), dtype);
}

// Writes `count` elements. It throws where ATen's fill would, for a value that the dtype cannot hold.
C10_NOINLINE inline void store(const at::Scalar& value, at::ScalarType dtype, void* data, int64_t count) {
  AT_DISPATCH_V2(dtype, "fill",
                 AT_WRAP([&] { std::fill_n(static_cast<scalar_t*>(data), count, value.to<scalar_t>()); }),
                 AT_EXPAND(AT_ALL_TYPES_AND_COMPLEX), at::kBool, at::kHalf, at::kBFloat16, at::kUInt64);
}

// Fresh memory costs a fault for each page, which takes longer than writing it.
inline void advise_huge_pages(char* data, int64_t bytes) {
  static const uintptr_t page = sysconf(_SC_PAGESIZE);
  const int64_t lead = -reinterpret_cast<uintptr_t>(data) % page;
  madvise(data + lead, bytes - lead, MADV_HUGEPAGE);  // It is only advice: a refusal changes nothing.
}

// Calls `write(data, from, to)` on ranges of elements that cover `output`, and returns that.
template <class Write>
Tensor written(at::TensorBase output, const Write& write) {
  char* data = static_cast<char*>(output.mutable_data_ptr());
  const int64_t count = output.numel(), width = output.itemsize();
  if (count * width < 2 * kBytesPerThread) {
    write(data, 0, count);
    return Tensor(std::move(output));
  }
  constexpr int64_t kUnit = 64;  // elements, so that no two threads share a cache line
  auto write_units = [&](int64_t from, int64_t to) { write(data, from * kUnit, std::min(to * kUnit, count)); };
  const auto run = [](int64_t from, int64_t to, void* units) {
    (*static_cast<decltype(write_units)*>(units))(from, to);
  };
  const auto failure = without_gil([&] {
    if (count * width >= kHugePagesFrom) advise_huge_pages(data, count * width);
    // at::parallel_for is inline, and would run on one thread unless this were built with torch's own OpenMP.
    return torch_parallel_for(0, (count + kUnit - 1) / kUnit, kBytesPerThread / kUnit / width, run, &write_units);
  });
  TORCH_CHECK(!failure, "torch's threads failed to run a kernel");
  return Tensor(std::move(output));
}

}  // namespace pyboost
