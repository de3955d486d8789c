#include "client/cli/target.h"

#include <limits>

namespace graphkiln::cli {
namespace {

class LocalBackend : public client::Backend {
 public:
  explicit LocalBackend(const Target& target)
      // Without a dump directory, nobody could ever read a record.
      : service_({.dump_dir = target.dump_dir,
                  .record_mode = target.dump_dir.empty() ? RecordMode::kOff : RecordMode::kAlways,
                  .memory_cache_max_bytes = 0,
                  .max_nodes = std::numeric_limits<uint32_t>::max()},
                 MakeLog(target.verbose ? "info" : "off")) {}

  StatusOr<std::string> Compile(const std::string& request) override { return service_.Compile(request); }

 private:
  Service service_;
};

}  // namespace

StatusOr<client::Connection> Connect(const Target& target) {
  return client::Connection::Open(target.server, target.connection);
}

std::vector<FileUse> FilesReadFor(const Target& target) {
  const client::Credentials& credentials = target.connection.credentials;
  return {{"--tls-ca", credentials.tls_ca},
          {"--tls-cert", credentials.tls_cert},
          {"--tls-key", credentials.tls_key},
          {"--token-file", credentials.token_file}};
}

StatusOr<std::unique_ptr<client::Backend>> OpenBackend(const Target& target) {
  if (target.server.empty()) return std::make_unique<LocalBackend>(target);
  if (!target.dump_dir.empty())
    return Invalid("--dump-dir is for compiling without a server; give it to `graphkiln serve`");
  GK_ASSIGN_OR_RETURN(client::Connection connection, Connect(target));
  return std::make_unique<client::Connection>(std::move(connection));
}

}  // namespace graphkiln::cli
