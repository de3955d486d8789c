// The ops that graphkiln knows.
#pragma once

#include "core/ir/op_registry.h"

namespace graphkiln {

// Opsets before the first broadcast by other rules, and those after the last are not written yet.
inline constexpr int kFirstOnnxOpset = 7;
inline constexpr int kLastOnnxOpset = 29;
// The last that ONNX Runtime 1.32 loads.
inline constexpr int kLastRuntimeOpset = 28;

const OpRegistry& StandardOps();

}  // namespace graphkiln
