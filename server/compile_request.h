#pragma once

#include <string_view>

#include "core/formats/fields.h"
#include "graphkiln/v1/compiler.pb.h"

namespace graphkiln {

// For a module or a name.
inline constexpr size_t kMaxKeyBytes = 1024;

struct ReceivedRequest {
  v1::CompileRequest fields;  // Without the graph,
  Pieces graph;               // which is still serialised, and points into the request's bytes.
};

// Refuses what is past a limit before it takes memory.
StatusOr<ReceivedRequest> ReceiveRequest(std::string_view bytes, size_t max_nodes);

}  // namespace graphkiln
