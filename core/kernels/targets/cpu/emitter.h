// Writes a scheduled loop nest as C, which calls the prelude's functions.
#pragma once

#include <string>

#include "core/kernels/targets/row_schedule.h"

namespace graphkiln::kernels::cpu {

// The source defines
//   int kernel(char* const* data, const int64_t* numbers, ParallelFor parallel_for);
// `data` points to the nest's buffers, `numbers` are the values of its parameters, and `parallel_for` is
// PyTorch's torch_parallel_for. It gives 0, or 1 if memory ran out, or 2 if a gather's index was out of
// range.
std::string EmitC(const LoopNest& nest, const rows::Schedule& schedule);

}  // namespace graphkiln::kernels::cpu
