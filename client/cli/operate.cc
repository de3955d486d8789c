// The commands purge and health.
#include <cstdlib>
#include <filesystem>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/target.h"
#include "core/base/files.h"
#include "server/edge/status_pages.h"

namespace graphkiln::cli {
namespace {

// The Python package stores them, in pytorch/store/folder.py.
StatusOr<size_t> RemoveStoredTraces() {
  namespace fs = std::filesystem;
  const char* given = std::getenv("XDG_CACHE_HOME");  // NOLINT(concurrency-mt-unsafe): there is one thread.
  const char* home = std::getenv("HOME");             // NOLINT(concurrency-mt-unsafe)
  const bool is_given = given != nullptr && fs::path(given).is_absolute();
  if (!is_given && home == nullptr) return 0;
  const fs::path folder = (is_given ? fs::path(given) : fs::path(home) / ".cache") / "graphkiln";
  size_t removed = 0;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(folder, error)) {
    if (file.path().extension() != ".trace") continue;
    removed += static_cast<size_t>(fs::remove(file, error));
    if (error) return AtFile(file.path(), absl::UnavailableError(error.message()));
  }
  return removed;
}

// Nothing if none is named, and none is at the default address.
StatusOr<std::optional<v1::PurgeCacheResponse>> PurgeServer(Target target) {
  const bool is_named = !target.server.empty();
  if (!is_named) target.server = ServerOptions().listen;
  GK_ASSIGN_OR_RETURN(const client::Connection server, Connect(target));
  if (!is_named && absl::IsUnavailable(server.CheckHealth())) return std::nullopt;
  return server.PurgeCache();
}

}  // namespace

Status Run(const PurgeCommand& command) {
  GK_ASSIGN_OR_RETURN(const size_t traces, RemoveStoredTraces());
  std::optional<v1::PurgeCacheResponse> answer;
  if (!command.local) {
    GK_ASSIGN_OR_RETURN(answer, PurgeServer(command.target));
  }
  const v1::PurgeCacheResponse purged = answer.value_or(v1::PurgeCacheResponse());
  if (command.json) {
    PrintJson({{"memory_entries", purged.memory_entries()},
               {"disk_entries", purged.disk_entries()},
               {"disk_bytes", purged.disk_bytes()},
               {"store_entries", purged.store_entries()},
               {"local_traces", traces},
               {"server_purged", answer.has_value()}});
    return OkStatus();
  }
  if (answer) {
    fmt::print("removed {} results from memory, and {} of {} bytes from disk\n", purged.memory_entries(),
               purged.disk_entries(), purged.disk_bytes());
    if (purged.store_entries() > 0)
      fmt::print("removed {} entries from the shared store\n", purged.store_entries());
  } else if (!command.local) {
    fmt::print("no server is named, and none is at {}\n", ServerOptions().listen);
  }
  fmt::print("removed {} stored traces from this machine\n", traces);
  return OkStatus();
}

Status Run(const HealthCommand& command) {
  GK_ASSIGN_OR_RETURN(const Address address, Address::Parse("health", command.address));
  GK_RETURN_IF_ERROR(CheckReady(address));
  fmt::print("ready\n");
  return OkStatus();
}

}  // namespace graphkiln::cli
