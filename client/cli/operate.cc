// The commands purge and health.
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/target.h"
#include "server/edge/status_pages.h"

namespace graphkiln::cli {

Status Run(const PurgeCommand& command) {
  GK_ASSIGN_OR_RETURN(const client::Connection server, Connect(command.target));
  GK_ASSIGN_OR_RETURN(const v1::PurgeCacheResponse purged, server.PurgeCache());
  if (command.json) {
    PrintJson({{"memory_entries", purged.memory_entries()},
               {"disk_entries", purged.disk_entries()},
               {"disk_bytes", purged.disk_bytes()}});
  } else {
    fmt::print("removed {} results from memory, and {} of {} bytes from disk\n", purged.memory_entries(),
               purged.disk_entries(), purged.disk_bytes());
  }
  return OkStatus();
}

Status Run(const HealthCommand& command) {
  GK_ASSIGN_OR_RETURN(const Address address, Address::Parse("health", command.address));
  GK_RETURN_IF_ERROR(CheckReady(address));
  fmt::print("ready\n");
  return OkStatus();
}

}  // namespace graphkiln::cli
