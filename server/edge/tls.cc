#include "server/edge/tls.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <condition_variable>

#include <grpcpp/security/server_credentials.h>
#include <spdlog/logger.h>

#include "core/formats/pem_files.h"

namespace graphkiln {
namespace {

constexpr std::chrono::seconds kReloadPeriod(1);

}  // namespace

Status Transport::Copy::Replace(const std::string& content) {
  if (content == content_) return OkStatus();
  FileDescriptor fresh(memfd_create("tls", MFD_CLOEXEC));
  if (!fresh) return ErrnoError("cannot copy the TLS files");
  GK_RETURN_IF_ERROR(fresh.Write(content));
  if (!file_) {
    file_ = std::move(fresh);
  } else if (dup3(fresh.get(), file_.get(), O_CLOEXEC) < 0) {
    return ErrnoError("cannot copy the TLS files");
  }
  content_ = content;
  return OkStatus();
}

std::string Transport::Copy::path() const {
  return file_ ? fmt::format("/proc/self/fd/{}", file_.get()) : "";
}

Status Transport::CopyFiles() {
  GK_ASSIGN_OR_RETURN(const PemIdentity identity, ReadIdentity(options_.tls_cert, options_.tls_key));
  GK_RETURN_IF_ERROR(identity_.Replace(identity.certificates + "\n" + identity.key));
  if (options_.tls_client_ca.empty()) return OkStatus();
  GK_ASSIGN_OR_RETURN(const std::string authorities, ReadCertificates(options_.tls_client_ca));
  return authorities_.Replace(authorities);
}

void Transport::KeepCopying(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any timer;
  for (Status last; !timer.wait_for(lock, stop, kReloadPeriod, [&] { return stop.stop_requested(); });) {
    const Status copied = CopyFiles();
    if (std::exchange(last, copied) != copied && !copied.ok())
      log_.error("the earlier certificates stay in force: {}", Message(copied));
  }
}

StatusOr<std::shared_ptr<grpc::ServerCredentials>> Transport::MakeCredentials() {
  const bool is_mutual = !options_.tls_client_ca.empty();
  if (options_.tls_cert.empty() != options_.tls_key.empty())
    return Invalid("--tls-cert and --tls-key go together");
  if (is_mutual && options_.tls_cert.empty())
    return Invalid("--tls-client-ca needs --tls-cert and --tls-key");
  if (options_.tls_cert.empty()) return grpc::InsecureServerCredentials();
  GK_RETURN_IF_ERROR(CopyFiles());

  grpc::experimental::TlsServerCredentialsOptions tls(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          identity_.path(), identity_.path(), authorities_.path(), kReloadPeriod.count()));
  tls.watch_identity_key_cert_pairs();
  if (is_mutual) {
    tls.watch_root_certs();
    tls.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  copier_ = std::jthread([this](const std::stop_token& stop) { KeepCopying(stop); });
  return grpc::experimental::TlsServerCredentials(tls);
}

}  // namespace graphkiln
