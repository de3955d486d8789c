// A kernel node as C.
#pragma once

#include "core/ir/graph.h"
#include "core/kernels/targets/target.h"

namespace graphkiln::kernels {

// The source defines
//   int kernel(char* const* data, const int64_t* numbers, ParallelFor parallel_for);
// `data` points to the node's inputs and then its outputs, and `parallel_for` is PyTorch's
// torch_parallel_for. It gives 0, or 1 if memory ran out.
//
// The text has nothing of the request but float constants, in hexadecimal. Sizes, offsets and strides other
// than 0 and 1 are arguments, so one kernel serves every layer and shape that has the same arithmetic.
struct KernelSource {
  std::string text;
  std::vector<std::string> numbers;  // As dimensions print.
  int64_t column_accumulators = 0;
  // Over a row: the last that reads each input, and then the first that writes each output. A pass reads
  // before it writes.
  std::vector<int> passes;
};

KernelSource WriteSource(const Graph& graph, NodeId kernel, const Target& target);

}  // namespace graphkiln::kernels
