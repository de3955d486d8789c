#pragma once

#include "core/base/status.h"
#include "graphkiln/onnx/model.pb.h"

namespace graphkiln::onnx {

// Replaces each call of a local function by its body, drops the functions, and gives the number of calls.
StatusOr<uint32_t> InlineFunctions(ModelProto& model);

}  // namespace graphkiln::onnx
