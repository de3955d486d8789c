#pragma once

#include <memory>
#include <thread>

#include <spdlog/fwd.h>

#include "core/base/files.h"
#include "server/edge/security.h"

namespace grpc {
class ServerCredentials;
}

namespace graphkiln {

// Plain text, TLS or mutual TLS. New connections get a renewed certificate within seconds.
//
// gRPC aborts on an empty file, and fails every handshake after reading a bad one. So it watches a copy in
// memory, which only files that have been checked replace.
class Transport {
 public:
  // Both outlive it.
  Transport(const SecurityOptions& options, spdlog::logger& log) : options_(options), log_(log) {}

  // Once. The credentials work as long as this object lives.
  StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials();

 private:
  class Copy {
   public:
    Status Replace(const std::string& content);
    std::string path() const;  // Empty before the first Replace.

   private:
    FileDescriptor file_;
    std::string content_;
  };

  Status CopyFiles();
  void KeepCopying(const std::stop_token& stop);

  const SecurityOptions& options_;
  spdlog::logger& log_;
  Copy identity_;  // Key and certificates in one, so that they change together.
  Copy authorities_;
  std::jthread copier_;
};

}  // namespace graphkiln
