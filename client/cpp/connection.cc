#include "client/cpp/connection.h"

#include <random>
#include <thread>

#include "client/cpp/channel.h"
#include "core/base/digest.h"
#include "core/base/files.h"
#include "core/formats/fields.h"
#include "core/formats/headers.h"
#include "core/formats/messages.h"
#include "core/formats/token_file.h"

namespace graphkiln::client {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;
using std::chrono::system_clock;

constexpr milliseconds kFirstPause = 100ms;
constexpr milliseconds kLongestPause = 2s;
constexpr std::chrono::seconds kHealthTimeout = 1s;
constexpr const char* kHealthCheck = "/grpc.health.v1.Health/Check";
constexpr std::string_view kServing = "\x08\x01";  // A HealthCheckResponse with that status.

std::string PathOf(std::string_view method) { return fmt::format("/graphkiln.v1.Compiler/{}", method); }

std::string RouteOf(const std::string& request) {
  v1::CompileRequest fields;
  const std::optional<Pieces> graph = ParseExcept({request}, v1::CompileRequest::kGraphFieldNumber, fields);
  return Digest(fields.module().empty() && graph && !graph->empty() ? graph->front() : fields.module());
}

StatusOr<std::string> ReadToken(const std::string& file) {
  GK_ASSIGN_OR_RETURN(const std::vector<NamedToken> tokens, ReadTokenFile(file));
  if (tokens.size() != 1)
    return AtFile(file, Invalid("a client needs one token, and it holds {}", tokens.size()));
  return tokens[0].token;
}

// Up to twice as long, so that those who failed together do not come back together.
milliseconds WithJitter(milliseconds pause) {
  std::random_device random;
  return pause + milliseconds(std::uniform_int_distribution<int64_t>(0, pause.count())(random));
}

// A connection alone proves nothing: a proxy takes one with no server behind it, and so does a server that is
// stopping.
bool IsThere(const std::shared_ptr<grpc::Channel>& channel) {
  const auto health = TryCall(channel, kHealthCheck, "", {}, system_clock::now() + kHealthTimeout).response;
  return health.ok() ? *health == kServing : absl::IsUnimplemented(health.status());
}

Status Explain(const Attempt& failed, const std::string& address, const Credentials& credentials) {
  const Status& status = failed.response.status();
  const std::string server = "the server at " + Escape(address);
  if (!absl::IsUnavailable(status) || !failed.is_broken_off) return At(server, status);
  return At(fmt::format("{} is unavailable {} TLS", server, UsesTls(credentials) ? "over" : "without"),
            status);
}

}  // namespace

StatusOr<Connection> Connection::Open(std::string address, ConnectionOptions options) {
  GK_ASSIGN_OR_RETURN(auto channel, OpenChannel(address, options.credentials));
  return Connection(std::move(address), std::move(options), std::move(channel));
}

Connection::Connection(std::string address, std::chrono::seconds timeout)
    : Connection(*Open(std::move(address), {.timeout = timeout})) {}

StatusOr<std::string> Connection::Call(const std::string& path, const std::string& request,
                                       const std::string& route) const {
  std::map<std::string, std::string> headers = {{kRequestBytesHeader, std::to_string(request.size())}};
  if (!route.empty()) headers[kRouteHeader] = route;
  if (const std::string& file = options_.credentials.token_file; !file.empty()) {
    GK_ASSIGN_OR_RETURN(const std::string token, ReadToken(file));
    headers[kAuthorizationHeader] = "Bearer " + token;
  }

  const system_clock::time_point deadline = system_clock::now() + options_.timeout;
  system_clock::time_point give_up_at = deadline;
  for (milliseconds pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    const bool was_back = give_up_at < deadline && IsThere(channel_);
    const system_clock::time_point sent = system_clock::now();
    Attempt attempt = TryCall(channel_, path, request, headers, deadline);
    const Status& status = attempt.response.status();
    if (status.ok() || absl::IsInvalidArgument(status)) return std::move(attempt.response);
    // A server that stays there and breaks each try off at once earns no more time.
    if (was_back && attempt.is_broken_off &&
        (system_clock::now() - sent >= std::min(kHealthTimeout, options_.connect_timeout) ||
         !IsThere(channel_)))
      give_up_at = deadline;
    give_up_at =
        attempt.retry_after ? deadline : std::min(give_up_at, system_clock::now() + options_.connect_timeout);
    const auto next_try =
        system_clock::now() + WithJitter(std::max(pause, attempt.retry_after.value_or(0ms)));
    const bool may_pass =
        attempt.retry_after ? next_try < deadline : attempt.is_broken_off && system_clock::now() < give_up_at;
    if (!options_.retries || !may_pass) return Explain(attempt, address_, options_.credentials);
    options_.on_retry();
    const auto pause_end = std::min(next_try, give_up_at);
    // gRPC reconnects only while some thread waits on the channel, or else every five seconds.
    if (!attempt.retry_after) channel_->WaitForConnected(pause_end);
    std::this_thread::sleep_until(pause_end);
  }
}

template <typename Response>
StatusOr<Response> Connection::Call(std::string_view method, const google::protobuf::MessageLite& request,
                                    std::string_view job) const {
  GK_ASSIGN_OR_RETURN(const std::string bytes,
                      Call(PathOf(method), request.SerializeAsString(), job.empty() ? "" : Digest(job)));
  Response response;
  if (!Parse(bytes, response)) return Internal("the server's answer does not parse");
  return response;
}

StatusOr<std::string> Connection::Compile(const std::string& request) {
  return Call(PathOf("Compile"), request, RouteOf(request));
}

StatusOr<v1::ListPassesResponse> Connection::ListPasses() const {
  return Call<v1::ListPassesResponse>("ListPasses", v1::ListPassesRequest());
}

StatusOr<v1::ListRecordsResponse> Connection::ListRecords(const v1::ListRecordsRequest& request) const {
  return Call<v1::ListRecordsResponse>("ListRecords", request, request.filter().module());
}

StatusOr<v1::ExportRecordsResponse> Connection::ExportRecords(const v1::ExportRecordsRequest& request) const {
  return Call<v1::ExportRecordsResponse>("ExportRecords", request, request.filter().module());
}

StatusOr<v1::PurgeCacheResponse> Connection::PurgeCache() const {
  return Call<v1::PurgeCacheResponse>("PurgeCache", v1::PurgeCacheRequest());
}

Status Connection::CheckHealth() const {
  GK_ASSIGN_OR_RETURN(const std::string response, Call(kHealthCheck, "", ""));
  return response == kServing ? OkStatus() : absl::UnavailableError("the server is not serving");
}

}  // namespace graphkiln::client
