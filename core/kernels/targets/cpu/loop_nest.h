// A kernel node's body as the variables of a nest of loops, each with the pass over a row that first has it.
// Its texts are C expressions.
#pragma once

#include "core/kernels/ir/primitives.h"

namespace graphkiln::kernels {

// A place in memory; or, with no type, the count of a position.
struct Pointer {
  std::string_view type;
  std::string start;
  std::vector<std::string> strides;  // By loop: "0", "1" or a variable.
  bool is_column = false;
};

// A load, a leaf or an op of the body. Its variable is v<index>.
struct Item {
  Prim prim = Prim::kNone;
  std::vector<size_t> operands;
  std::string formula;  // Empty for a load.
  std::optional<size_t> pointer;
  std::optional<size_t> kept_at;  // Where later passes find it.
  std::vector<size_t> accumulators;
  int pass = 0;  // How many passes over the row come before it.
  bool varies_in_row = false;
  bool is_column = false;
};

struct Accumulator {
  std::string_view kind;
  size_t operand = 0;
  bool is_column = false;

  friend bool operator==(const Accumulator&, const Accumulator&) = default;
};

struct LoopNest {
  // The product of these loops' sizes.
  std::string Count(size_t first, size_t end) const;

  std::vector<std::string> numbers;  // The arguments n0, n1 and so on, as dimensions print.
  std::vector<std::string> sizes;    // By loop.
  size_t batch = 0;                  // Loops before this are batch loops,
  size_t outer = 0;                  // and those from here on are inner ones.
  std::vector<Pointer> pointers;
  std::vector<Item> items;  // Each after its operands.
  std::vector<Accumulator> accumulators;
};

LoopNest ReadLoopNest(const Graph& graph, NodeId kernel);

}  // namespace graphkiln::kernels
