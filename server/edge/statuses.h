#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/status.h>

#include "core/base/build_name.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/headers.h"

namespace graphkiln {

inline grpc::Status ToGrpc(const Status& status) {
  // Status text travels percent-encoded in at most 8 KB of headers, and is lost if it does not fit.
  constexpr size_t kMaxStatusBytes = 2400;
  return {static_cast<grpc::StatusCode>(status.code()), Shorten(Message(status), kMaxStatusBytes)};
}

// Every answer has it, so that a job's log can say which replica's build was at fault.
inline void NameBuild(grpc::ServerContext& call) { call.AddTrailingMetadata("graphkiln-build", BuildName()); }

// For an error that will come again, with a code that clients take for a passing one.
inline void ForbidRetry(grpc::ServerContext& call) { call.AddTrailingMetadata(kRetryTrailer, "-1"); }

}  // namespace graphkiln
