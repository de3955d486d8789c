// Formatted errors, and the two macros that pass them up.
#pragma once

#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <fmt/core.h>

namespace graphkiln {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

// The caller's input is at fault.
template <typename... Args>
Status Invalid(fmt::format_string<Args...> format, Args&&... args) {
  return absl::InvalidArgumentError(fmt::format(format, std::forward<Args>(args)...));
}

// graphkiln is at fault.
template <typename... Args>
Status Internal(fmt::format_string<Args...> format, Args&&... args) {
  return absl::InternalError(fmt::format(format, std::forward<Args>(args)...));
}

// An error once nobody wants the work any more. It is cheap enough to ask for each node.
inline Status CheckStop(const std::stop_token& stop) {
  return stop.stop_requested() ? absl::CancelledError("the work was called off") : OkStatus();
}

inline std::string_view Message(const Status& status) {
  return {status.message().data(), status.message().size()};
}

// Says where an error happened: "<place>: <message>". Success stays success.
inline Status At(std::string_view place, const Status& status) {
  return status.ok() ? status : Status(status.code(), fmt::format("{}: {}", place, Message(status)));
}

template <typename T>
StatusOr<T> At(std::string_view place, StatusOr<T> result) {
  if (!result.ok()) return At(place, result.status());
  return result;
}

}  // namespace graphkiln

#define GK_RETURN_IF_ERROR(expression)                                              \
  do {                                                                              \
    if (::absl::Status gk_status = (expression); !gk_status.ok()) return gk_status; \
  } while (false)

#define GK_JOIN_EXPANDED(a, b) a##b
#define GK_JOIN(a, b) GK_JOIN_EXPANDED(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GK_ASSIGN_OR_RETURN(target, expression)                                           \
  auto GK_JOIN(gk_result_, __LINE__) = (expression);                                      \
  if (!GK_JOIN(gk_result_, __LINE__).ok()) return GK_JOIN(gk_result_, __LINE__).status(); \
  target = *std::move(GK_JOIN(gk_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
