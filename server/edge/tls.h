#pragma once

#include <memory>

#include "core/base/status.h"
#include "server/edge/security.h"

namespace grpc {
class ServerCredentials;
}

namespace graphkiln {

// Plain text, TLS or mutual TLS. New connections get a renewed certificate within seconds.
StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const SecurityOptions& options);

}  // namespace graphkiln
