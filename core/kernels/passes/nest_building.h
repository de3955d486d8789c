// From the body of a kernel node to a loop nest. outlining.h says what such a body holds.
#pragma once

#include "core/kernels/ir/loop_nest.h"

namespace graphkiln::kernels {

// A nest, and the sizes with which one node calls it.
struct NestCall {
  LoopNest nest;
  Dims arguments;  // By parameter.
};

NestCall BuildLoopNest(const Graph& graph, const Node& kernel);

}  // namespace graphkiln::kernels
