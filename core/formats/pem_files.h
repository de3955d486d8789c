// Certificates and keys, checked here because gRPC answers a bad one with only a failed handshake.
#pragma once

#include <filesystem>
#include <string>

#include "core/base/status.h"

namespace graphkiln {

struct PemIdentity {
  std::string certificates;
  std::string key;
};

// Both give the files' text. An error names the file.
StatusOr<std::string> ReadCertificates(const std::filesystem::path& path);
StatusOr<PemIdentity> ReadIdentity(const std::filesystem::path& certificates,
                                   const std::filesystem::path& key);

}  // namespace graphkiln
