#include "server/edge/memory_division.h"

#include <spdlog/logger.h>

#include "server/edge/compile_endpoint.h"

namespace graphkiln {

void DivideMemory(ServerOptions& server, ServiceOptions& service, spdlog::logger& log) {
  constexpr size_t kProgramBytes = size_t{32} << 20U;
  const size_t whole = server.max_memory_bytes;
  const size_t usable = whole - whole / 8 - std::min(kProgramBytes, whole / 2);
  auto request_bytes = static_cast<size_t>(server.max_request_bytes);
  const std::array stores = {&service.memory_cache_max_bytes, &service.record_max_bytes,
                             &service.jobs.max_bytes, &service.kernel_cache_max_bytes};
  // As a double, since limits may be so large that their sum overflows.
  const auto held = [&] {
    auto bytes = static_cast<double>(RoomForRequests(server.pool.queue.bytes, request_bytes));
    for (const size_t* store : stores) bytes += static_cast<double>(*store);
    return bytes;
  };
  server.pool.queue.bytes = std::min(server.pool.queue.bytes, whole);
  if (const double scale = static_cast<double>(usable) / 2 / held(); scale < 1) {
    const auto shrink = [&](size_t* bytes) {
      *bytes = static_cast<size_t>(static_cast<double>(*bytes) * scale);
    };
    std::ranges::for_each(stores, shrink);
    shrink(&server.pool.queue.bytes);
    shrink(&request_bytes);
    server.max_request_bytes = static_cast<int>(request_bytes);
    log.warn(
        "to fit in {} MiB, the limits on the bytes of requests, the queue, and what is cached or held in "
        "memory "
        "are cut to {:.0f}%",
        whole >> 20U, 100 * scale);
  }
  // Like connections, they live in the margin.
  constexpr size_t kBytesForHeldCall = size_t{16} << 10U;
  service.jobs.max_held_calls = std::min(service.jobs.max_held_calls, whole / 8 / kBytesForHeldCall);
  const size_t left = usable - static_cast<size_t>(held());
  service.admission.spare_bytes = left / 16;
  service.admission.memory_bytes = left - service.admission.spare_bytes;
}

}  // namespace graphkiln
