// A block's threads, as fibers of one host thread. Each runs as far as it can before the next starts, so a
// missing barrier changes the result in one order or another.
#pragma once

namespace emulator {

struct Position {
  unsigned x = 0;
};
extern Position thread_index, block_index;

// Both wait for all the threads that take part. One that has returned makes the launch fail.
void Barrier();
unsigned long long Exchange(unsigned long long mine, int lane_mask);
void FailAssertion();

enum class Order : unsigned char { kUp, kDown, kShuffled };
enum class Ending : unsigned char { kDone, kAssertion, kStuck };
Ending RunGrid(void (*kernel)(const void*), const void* argument, unsigned blocks, unsigned threads,
               Order order);

}  // namespace emulator
