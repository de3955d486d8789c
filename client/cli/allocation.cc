// Lets a compile's lease count what it allocates. The forms for arrays, and those that throw nothing, call
// these.
#include <malloc.h>

#include <cstdlib>
#include <new>

#include "server/parts/memory_budget.h"

namespace {

void CountBlock(void* block, ptrdiff_t sign) {
  constexpr size_t kHeaderBytes = 8;
  if (graphkiln::MemoryLease* lease = graphkiln::MemoryLease::metering(); lease && block)
    lease->Count(sign * static_cast<ptrdiff_t>(malloc_usable_size(block) + kHeaderBytes));
}

void* Allocated(void* block) {
  if (block == nullptr) throw std::bad_alloc();
  CountBlock(block, 1);
  return block;
}

// Inlined, it would look to the compiler like a `free` of what `new` gave.
[[gnu::noinline]] void FreeBlock(void* block) {
  CountBlock(block, -1);
  std::free(block);
}

}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) { return Allocated(std::malloc(bytes)); }
[[gnu::noinline]] void* operator new(size_t bytes, std::align_val_t alignment) {
  return Allocated(memalign(static_cast<size_t>(alignment), bytes));
}

void operator delete(void* block) noexcept { FreeBlock(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { FreeBlock(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { FreeBlock(block); }
void operator delete(void* block, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  FreeBlock(block);
}
