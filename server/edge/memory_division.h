#pragma once

#include "server/edge/grpc_server.h"

namespace graphkiln {

// Divides `server.max_memory_bytes`. A margin is for the program, its connections and its C compilers. Queues
// and stores get their limits, which shrink in proportion if they come to over half of the rest. Compiles get
// what is left.
void DivideMemory(ServerOptions& server, ServiceOptions& service, spdlog::logger& log);

}  // namespace graphkiln
