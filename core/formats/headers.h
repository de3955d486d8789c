// The gRPC metadata that client and server agree on. compiler.proto explains each.
#pragma once

namespace graphkiln {

inline constexpr const char* kAuthorizationHeader = "authorization";
inline constexpr const char* kRouteHeader = "graphkiln-route";
inline constexpr const char* kRequestBytesHeader = "graphkiln-request-bytes";
inline constexpr const char* kRequestIdTrailer = "graphkiln-request-id";
inline constexpr const char* kRetryTrailer = "grpc-retry-pushback-ms";

}  // namespace graphkiln
