// Memory for large tensors, which stays warm between them.
//
// malloc gives a large block back to the system as soon as it is freed, so each new output faults on every page, which
// takes longer than most ops do. This heap keeps freed pages for the next tensor, and asks for huge ones.
//
// It is one range of addresses, cut by best fit, so that a freed block can serve tensors of any other size. A cache of
// blocks by size would hold several times a network's peak, and a mapping for each block can use up the 65,530 that
// Linux allows a process. Pages are given back with madvise, which leaves the range whole.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <unordered_map>

#include "devices/cpu/ranges.h"

namespace pyboost {

// It takes no lock of its own. Only `holds` may be called without one.
class Heap {
 public:
  // This takes only addresses. If the system refuses them, the heap is always full.
  explicit Heap(size_t capacity) {
    capacity = round_up(capacity, kHugePage);
    void* const mapped =
        mmap(nullptr, capacity + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) return;
    start_ = writable_end_ = reinterpret_cast<char*>(round_up(reinterpret_cast<size_t>(mapped), kHugePage));
    end_ = start_ + capacity;
    madvise(start_, capacity, MADV_HUGEPAGE);  // It is only advice: a refusal changes nothing.
    free_.add(start_, capacity);
  }

  bool holds(const void* address) const { return start_ <= address && address < end_; }
  size_t in_use() const { return in_use_; }
  size_t idle() const { return warm_.bytes(); }

  // Null if there is no room.
  char* allocate(size_t bytes) {
    if (bytes > free_.bytes()) return nullptr;
    const size_t size = round_up(bytes, page_);
    char* block = warm_.best_fit(size);
    if (!block) block = free_.best_fit(size);
    if (!block || !make_writable(block + size)) return nullptr;
    free_.remove(block, size);
    warm_.remove(block, size);
    sizes_.emplace(block, size);
    in_use_ += size;
    return block;
  }

  void free(char* block) {
    const size_t size = sizes_.extract(block).mapped();
    free_.add(block, size);
    warm_.add(block, size);
    in_use_ -= size;
    // The system may take these whenever it is short of memory. To offer it part of a huge page would split that.
    char* const first = start_ + round_up(block - start_, kHugePage);
    if (const ptrdiff_t rest = block + size - first; rest >= ptrdiff_t{kHugePage}) {
      madvise(first, rest - rest % kHugePage, MADV_FREE);
    }
  }

  // Gives idle pages back to the system, the highest first, until at most `most` bytes of them are left.
  void trim(size_t most) {
    while (idle() > most) {
      const auto [start, size] = warm_.last();
      const size_t cut = std::min(size, round_up(idle() - most, page_));
      madvise(start + size - cut, cut, MADV_DONTNEED);
      warm_.remove(start + size - cut, cut);
    }
  }

 private:
  static constexpr size_t kHugePage = 2 << 20;

  static size_t round_up(size_t count, size_t unit) { return (count + unit - 1) / unit * unit; }

  // Only as far as is needed, since mlockall and a system that does not overcommit count all that is writable.
  bool make_writable(char* end) {
    if (end <= writable_end_) return true;
    const size_t more = round_up(end - writable_end_, kHugePage);
    if (mprotect(writable_end_, more, PROT_READ | PROT_WRITE)) return false;
    writable_end_ += more;
    return true;
  }

  const size_t page_ = sysconf(_SC_PAGESIZE);
  char *start_ = nullptr, *writable_end_ = nullptr, *end_ = nullptr;
  Ranges free_, warm_;  // The second is the part of the first that has been used, and not given back.
  std::unordered_map<char*, size_t> sizes_;
  size_t in_use_ = 0;
};

}  // namespace pyboost
