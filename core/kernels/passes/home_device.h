// The kernel passes work on tensors that state no device. For a graph on a GPU, this hides that GPU's name
// while they run, and gives the CPU one.
#pragma once

#include "core/kernels/targets/target.h"

namespace graphkiln::kernels {

// The one of the target's kind that has the most of the graph's tensors. Empty if none has any.
std::string FindHomeDevice(const Graph& graph, const Target& target);

void HideHomeDevice(Graph& graph, const std::string& home);
void RestoreHomeDevice(Graph& graph, const std::string& home);

}  // namespace graphkiln::kernels
