// The order in which a core, or a group of threads, runs a loop nest: row by row, with one pass over the row
// for each reduction that has to wait for another. A later pass computes again what it needs of an earlier
// one, unless that is in an output already.
#pragma once

#include <optional>

#include "core/kernels/ir/loop_nest.h"

namespace graphkiln::kernels::rows {

// The running state of reductions. Those that need the same one share it.
struct Accumulator {
  enum class Kind : uint8_t { kSum, kSumOfSquares, kMax, kMin };

  Kind kind = Kind::kSum;
  size_t operand = 0;
  bool is_column = false;  // It runs across rows.

  friend bool operator==(const Accumulator&, const Accumulator&) = default;
};

// When one instruction runs.
struct Step {
  bool IsReloadedIn(int later_pass) const { return kept_by && pass < later_pass; }

  size_t instruction = 0;
  std::vector<size_t> operands;  // A reduction has none: it reads its accumulators.
  std::vector<size_t> accumulators;
  int pass = 0;  // The first in which its operands are ready.
  bool varies_in_row = false;
  bool is_column = false;         // A reduction across rows or its store, which run after the last row.
  std::optional<size_t> kept_by;  // The store in whose memory later passes find its value.
};

struct RowPass {
  bool loops() const { return !loop_steps.empty() || !accumulators.empty(); }

  std::vector<size_t> invariant_steps;  // These run once, before the loop over the row.
  std::vector<size_t> loop_steps;
  std::vector<size_t> accumulators;  // Those that the loop updates.
};

struct Schedule {
  size_t ColumnAccumulators() const;

  // One for each instruction, at its position. One more may follow: a spill, which runs a store early and
  // with another operand.
  std::vector<Step> steps;
  std::vector<Accumulator> accumulators;
  std::vector<RowPass> passes;
};

enum class Spills : uint8_t { kNothing, kOneCostlyValue };
Schedule MakeSchedule(const LoopNest& nest, Spills spills);

// The last pass that reads each input, and then the first that writes each output.
std::vector<int> PassesByBuffer(const LoopNest& nest, const Schedule& schedule);

}  // namespace graphkiln::kernels::rows
