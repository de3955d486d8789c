// A cluster as one node. Its body has a parameter for each way in which a buffer is read, and a store for
// each result. Their shapes are the loops, from the outermost, and their strides say how each loop moves
// them. Each gather has a parameter of its own as its table, and states the axes that it indexes.
#pragma once

#include "core/kernels/ir/editor.h"
#include "core/kernels/passes/loop_fusion.h"

namespace graphkiln::kernels {

inline constexpr std::string_view kBody = "body";
inline constexpr std::string_view kOffsets = "offsets";  // By input.
inline constexpr std::string_view kIndexedSizes = "indexed_sizes";
inline constexpr std::string_view kIndexedStrides = "indexed_strides";
inline constexpr std::string_view kBatchLoops = "batch_loops";
inline constexpr std::string_view kInnerLoops = "inner_loops";

// Takes the place of the members, which come in order. `is_kept` says which of their outputs others read.
void ReplaceByKernel(Editor& editor, Cluster cluster, const FusionLimits& limits,
                     const std::function<bool(ValueId)>& is_kept);

}  // namespace graphkiln::kernels
