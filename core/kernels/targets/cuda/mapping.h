// How a loop nest is shared out among a GPU's threads. Each thread takes a vector of neighbours along the
// last loop. The call's likely sizes choose a mapping, but any mapping is right for all that those sizes can
// be.
#pragma once

#include "core/kernels/targets/row_schedule.h"
#include "core/kernels/targets/target.h"

namespace graphkiln::kernels::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kUsualThreads = 256;
inline constexpr int kMostThreads = 512;  // With more, each has fewer than 128 registers.
inline constexpr int64_t kSlotBytes = 8;  // Of scratch memory, for a partial result of any type.

struct Mapping {
  enum class Kind : uint8_t {
    kPointwise,   // One vector for each thread.
    kTransposed,  // A block takes a tile, and turns some tensors' parts of it in shared memory.
    kRows,        // A group of threads goes through each row, once for each pass.
    kSplitRows,   // Few, long rows go in chunks. Each pass is a stage, which leaves partial results.
    kColumns,     // Each block takes a chunk of the rows, and a second stage joins their partial results.
  };

  int rows_in_block() const { return threads / row_threads; }
  // In elements, what a row's threads cover at once.
  int span() const { return row_threads * lanes; }

  Kind kind = Kind::kPointwise;
  int lanes = 4;
  int threads = kUsualThreads;
  int row_threads = kUsualThreads;
  int64_t chunks = 1;
  bool has_wide_indices = false;
  bool has_whole_vectors = false;

  // Of columns. With neither, a block takes a whole row in several turns, and sums in the partial results.
  bool tiles_columns = false;  // No row is reduced, so that a block needs only a part of each.
  bool spans_row = false;

  size_t tile_loop = 0;        // That which a transposed tile's rows go along.
  std::vector<size_t> staged;  // The loads and stores that go through such a tile.
};

Mapping ChooseMapping(const LoopNest& nest, const rows::Schedule& schedule, const CallSizes& sizes);

// The number of chunks is the call's one setting.
Grid GridOf(const LoopNest& nest, const rows::Schedule& schedule, const Mapping& mapping,
            bool is_one_of_many);

}  // namespace graphkiln::kernels::cuda
