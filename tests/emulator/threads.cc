#include "threads.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <span>
#include <vector>

// Leaves this stack's pointer in `from`, and goes on where `to` stopped. ucontext would make a system call.
extern "C" void SwitchStacks(void** from, void* to);
asm(R"(
  .text
SwitchStacks:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  ret
)");

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr size_t kStackWords = size_t{1} << 15U;

enum class State : unsigned char { kReady, kExchanging, kAtBarrier, kDone };

struct Thread {
  void* stack = nullptr;
  State state = State::kDone;
  unsigned long long offered = 0;
  unsigned long long taken = 0;
  int lane_mask = 0;
};

std::array<Thread, kMostThreads> all_threads;
void* scheduler = nullptr;
void (*running)(const void*) = nullptr;
const void* its_argument = nullptr;
bool has_failed = false;

Thread& Stop(State state) {
  Thread& self = all_threads[thread_index.x];
  self.state = state;
  SwitchStacks(&self.stack, scheduler);
  return self;
}

void Start() {
  running(its_argument);
  Stop(State::kDone);
}

void* FreshStack(unsigned thread) {
  constexpr int kSavedRegisters = 6;
  static void** const kStacks =
      static_cast<void**>(mmap(nullptr, kMostThreads * kStackWords * sizeof(void*), PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  // Staggered, so that the stacks do not all fall on one set of the cache.
  void** top = kStacks + (thread + 1) * kStackWords - 2 - size_t{8} * (thread % 64);
  *top = reinterpret_cast<void*>(Start);
  return static_cast<void*>(top - kSavedRegisters);
}

std::vector<unsigned> InOrder(unsigned count, Order order) {
  static std::mt19937 random(1);  // NOLINT: the same orders in every run.
  std::vector<unsigned> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order == Order::kDown) std::ranges::reverse(numbers);
  if (order == Order::kShuffled) std::ranges::shuffle(numbers, random);
  return numbers;
}

bool AreAll(std::span<const Thread> threads, State state) {
  return std::ranges::all_of(threads, [&](const Thread& thread) { return thread.state == state; });
}

// Until it needs the other warps.
void RunWarp(unsigned first, std::span<const unsigned> lanes) {
  const std::span<Thread> warp = std::span(all_threads).subspan(first, kWarp);
  while (true) {
    for (const unsigned lane : lanes) {
      thread_index.x = first + lane;
      SwitchStacks(&scheduler, warp[lane].stack);
    }
    if (!AreAll(warp, State::kExchanging)) return;
    for (unsigned lane = 0; lane < kWarp; ++lane)
      warp[lane].taken = warp[lane ^ warp[lane].lane_mask].offered;
  }
}

}  // namespace

Position thread_index, block_index;

void Barrier() { Stop(State::kAtBarrier); }

unsigned long long Exchange(unsigned long long mine, int lane_mask) {
  all_threads[thread_index.x].offered = mine;
  all_threads[thread_index.x].lane_mask = lane_mask;
  return Stop(State::kExchanging).taken;
}

void FailAssertion() { has_failed = true; }

Ending RunGrid(void (*kernel)(const void*), const void* argument, unsigned blocks, unsigned threads,
               Order order) {
  running = kernel;
  its_argument = argument;
  has_failed = false;
  const std::span<Thread> block = std::span(all_threads).first(threads);
  const std::vector<unsigned> warps = InOrder(threads / kWarp, order);
  const std::vector<unsigned> lanes = InOrder(kWarp, order);
  for (const unsigned number : InOrder(blocks, order)) {
    block_index.x = number;
    for (unsigned thread = 0; thread < threads; ++thread) block[thread] = {FreshStack(thread), State::kReady};
    do {
      for (const unsigned warp : warps) RunWarp(warp * kWarp, lanes);
    } while (AreAll(block, State::kAtBarrier));
    if (!AreAll(block, State::kDone)) return Ending::kStuck;
  }
  return has_failed ? Ending::kAssertion : Ending::kDone;
}

}  // namespace emulator
