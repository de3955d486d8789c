#include "server/edge/authenticator.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/server_context.h>
#include <spdlog/logger.h>

#include "core/base/digest.h"
#include "core/base/files.h"
#include "core/formats/headers.h"
#include "core/formats/token_file.h"
#include "server/edge/address.h"

namespace graphkiln {
namespace {

// The common name, or else the first alternative one.
std::string CertificateName(const grpc::AuthContext& auth) {
  for (const char* property : {GRPC_X509_CN_PROPERTY_NAME, GRPC_X509_SAN_PROPERTY_NAME}) {
    for (const grpc::string_ref& name : auth.FindPropertyValues(property)) {
      if (!name.empty()) return AsUtf8({name.data(), name.size()});
    }
  }
  return {};
}

Status AddOwners(const std::string& file, bool are_operators, std::map<std::string, Caller>& owners) {
  if (file.empty()) return OkStatus();
  GK_ASSIGN_OR_RETURN(const std::vector<NamedToken> tokens, ReadTokenFile(file));
  // As it is for a moment while a shell writes it anew.
  if (std::error_code ignored; std::filesystem::is_empty(file, ignored))
    return AtFile(file, Invalid("it is empty; to allow nobody, leave a comment in it"));
  for (const auto& [name, line, token] : tokens) {
    // A name whose token was forgotten must not become one.
    if (name.empty()) return AtFile(file, Invalid("line {}: a server needs NAME TOKEN", line));
    Caller& owner = owners.try_emplace(Digest(token), Caller{name}).first->second;
    if (owner.name != name)
      return AtFile(file, Invalid("{} has the same token as {}", Cite(name), Cite(owner.name)));
    owner.is_operator = are_operators;
  }
  return OkStatus();
}

}  // namespace

Status Authenticator::ReadTokens() {
  next_reading_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  std::map<std::string, Caller> owners;
  GK_RETURN_IF_ERROR(AddOwners(options_.token_file, false, owners));
  GK_RETURN_IF_ERROR(AddOwners(options_.operator_token_file, true, owners));
  owners_ = std::move(owners);
  return OkStatus();
}

StatusOr<Caller> Authenticator::OwnerOf(std::string_view authorization) {
  constexpr absl::string_view kScheme = "Bearer ";
  const absl::string_view header(authorization.data(), authorization.size());
  if (!absl::StartsWithIgnoreCase(header, kScheme))
    return absl::UnauthenticatedError("the authorization header holds no bearer token");
  const std::string digest = Digest(std::string(absl::StripAsciiWhitespace(header.substr(kScheme.size()))));

  const std::scoped_lock lock(mutex_);
  if (std::chrono::steady_clock::now() >= next_reading_) {
    const Status read = ReadTokens();
    if (std::exchange(last_reading_, read) != read && !read.ok())
      log_.error("the earlier tokens stay in force: {}", Message(read));
  }
  const auto owner = owners_.find(digest);
  if (owner == owners_.end())
    return absl::UnauthenticatedError("the token is not one that this server knows");
  return owner->second;
}

StatusOr<Caller> Authenticator::Identify(const grpc::ServerContext& context) {
  GK_ASSIGN_OR_RETURN(Caller caller, Authenticate(context));
  const auto& headers = context.client_metadata();
  if (const auto header = headers.find("user-agent"); header != headers.end())
    caller.user_agent.assign(header->second.begin(), header->second.end());
  return caller;
}

StatusOr<Caller> Authenticator::Authenticate(const grpc::ServerContext& context) {
  if (has_tokens()) {
    const auto& headers = context.client_metadata();
    if (const auto header = headers.find(kAuthorizationHeader); header != headers.end())
      return OwnerOf({header->second.data(), header->second.size()});
  }
  Caller caller;
  if (!options_.tls_client_ca.empty()) {
    caller.name = CertificateName(*context.auth_context());
    if (caller.name.empty()) return absl::UnauthenticatedError("the client's certificate has no name");
    caller.is_operator = std::ranges::count(options_.operator_cert_names, caller.name) > 0;
  } else if (!has_tokens()) {
    caller.is_operator = IsLocalPeer(context.peer());
  }
  if (!options_.token_file.empty() && !caller.is_operator)
    return absl::UnauthenticatedError("this server needs a token; name its file in GRAPHKILN_TOKEN_FILE");
  return caller;
}

}  // namespace graphkiln
