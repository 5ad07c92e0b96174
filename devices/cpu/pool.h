// Small blocks, which each thread keeps for its next tensors.
//
// A tensor takes three: its TensorImpl, its StorageImpl and its data. glibc keeps only seven freed blocks of a size at
// hand, and a backward pass frees hundreds at once.
#pragma once

#include <c10/core/alignment.h>
#include <c10/macros/Macros.h>

#include <cstdint>
#include <cstdlib>
#include <new>
#include <utility>

namespace pyboost {

class BlockPool {
 public:
  // The block is aligned as torch's allocator would align it.
  static void* take(size_t bytes) {
    const size_t units = (bytes + kUnit - 1) / kUnit;
    Lists& lists = of_this_thread();
    Block* const block = units <= kMostUnits ? lists.first[units] : nullptr;
    if (!block) return make(units);
    lists.first[units] = block->next;
    lists.room += units;
    return block;
  }

  // Any thread may give a block back, and then has it.
  static void give(void* memory) {
    Block* const block = static_cast<Block*>(memory);
    const size_t units = header_of(block).units;
    Lists& lists = of_this_thread();
    if (units > kMostUnits || units > lists.room) return std::free(header_of(block).start);
    block->next = lists.first[units];
    lists.first[units] = block;
    lists.room -= units;
  }

 private:
  static constexpr size_t kUnit = c10::gAlignment, kMostUnits = (8 << 10) / kUnit;
#ifdef __SANITIZE_ADDRESS__
  static constexpr size_t kRoom = 0;  // A block that is kept would hide a use after its release.
#else
  static constexpr size_t kRoom = (4 << 20) / kUnit;
#endif

  struct Block {
    Block* next;
  };

  struct Header {  // It lies just before its block.
    void* start;
    size_t units;
  };

  struct Lists {
    Block* first[kMostUnits + 1];  // by size
    size_t room;                   // none until the thread has made a block, nor once it is ending
  };

  struct Owner {
    Owner() { of_this_thread().room = kRoom; }

    ~Owner() {
      Lists& lists = of_this_thread();
      lists.room = 0;
      for (Block*& first : lists.first) {
        while (first) std::free(header_of(std::exchange(first, first->next)).start);
      }
    }
  };

  static Lists& of_this_thread() {
    thread_local Lists lists{};
    return lists;
  }

  static Header& header_of(Block* block) { return reinterpret_cast<Header*>(block)[-1]; }

  // posix_memalign takes a fifth of a small call, so this aligns a block of malloc's.
  C10_NOINLINE static void* make(size_t units) {
    thread_local const Owner owner;
    char* const start = static_cast<char*>(std::malloc((units + 1) * kUnit + sizeof(Header)));
    if (!start) throw std::bad_alloc();
    char* const least = start + sizeof(Header);
    Block* const block = reinterpret_cast<Block*>(least + -reinterpret_cast<uintptr_t>(least) % kUnit);
    header_of(block) = {start, units};
    return block;
  }
};

// One of torch's classes, with its objects in the pool.
template <class Base>
struct Pooled final : Base {
  using Base::Base;

  static void* operator new(size_t bytes) { return BlockPool::take(bytes); }
  static void operator delete(void* memory) { BlockPool::give(memory); }
};

}  // namespace pyboost
