#include "server/trace_service.h"

#include <algorithm>

#include <re2/re2.h>
#include <spdlog/logger.h>

#include "core/base/build_digest.h"
#include "core/base/digest.h"
#include "core/base/text.h"
#include "core/formats/execution_order.h"
#include "server/compile_request.h"

namespace graphkiln {
namespace {

constexpr size_t kMaxTraceBytes = size_t{64} << 20U;
constexpr size_t kBytesForEachKey = 512;

Status CheckTraceKey(const std::string& key) {
  static const RE2 kKey("[0-9a-f-]{1,200}");
  return RE2::FullMatch(key, kKey) ? OkStatus() : Invalid("{} is no key of a trace", Cite(key));
}

// No compile has these options. With the caller in the digest, no other finds it, on any replica.
CacheKey PlaceOf(const std::string& key, const Caller& caller) {
  return {.graph = Digest(key + " " + caller.name), .options = Digest("trace"), .caller = caller.name};
}

std::string GraphOf(const std::string& key, const Caller& caller) {
  return Digest(key.substr(0, key.find('-')) + " " + caller.name);
}

}  // namespace

StatusOr<v1::FindTraceResponse> TraceService::Find(const v1::FindTraceRequest& request,
                                                   const Caller& caller) {
  GK_RETURN_IF_ERROR(CheckTraceKey(request.key()));
  v1::FindTraceResponse response;
  GK_ASSIGN_OR_RETURN(*response.mutable_maker()->mutable_digest(), MakerFor(request.kernel_target()));
  response.set_refusal(std::string(RefusalFor(caller)));
  const auto found = response.refusal().empty() ? cache_.Find(PlaceOf(request.key(), caller)) : nullptr;
  response.set_is_found(found != nullptr);
  if (found && !request.omits_trace()) response.set_trace(found->result);
  const std::scoped_lock lock(mutex_);
  response.mutable_maker()->set_purge(purge_);
  if (const std::string* nearest = found ? nullptr : latest_keys_.Find(GraphOf(request.key(), caller)))
    response.set_nearest_key(*nearest);
  return response;
}

StatusOr<v1::StoreTraceResponse> TraceService::Store(const v1::StoreTraceRequest& request,
                                                     const Caller& caller) {
  GK_RETURN_IF_ERROR(CheckTraceKey(request.key()));
  if (const std::string_view refusal = RefusalFor(caller); !refusal.empty())
    return absl::FailedPreconditionError(std::string(refusal));
  if (request.trace().size() > kMaxTraceBytes)
    return absl::ResourceExhaustedError(
        fmt::format("the trace is over the limit of {} bytes", kMaxTraceBytes));
  const Status stored = cache_.Put(PlaceOf(request.key(), caller),
                                   {.result = request.trace(), .order = std::make_shared<std::string>()});
  if (!stored.ok()) log_.warn("a trace is not in the disk cache: {}", Message(stored));
  const std::scoped_lock lock(mutex_);
  latest_keys_.Put(GraphOf(request.key(), caller), request.key(), kBytesForEachKey);
  return v1::StoreTraceResponse();
}

StatusOr<v1::ReportStartResponse> TraceService::Report(const v1::ReportStartRequest& request,
                                                       const Caller& caller) {
  constexpr double kSecondsInADay = 86400;
  constexpr int kMostOrders = 1024;
  const bool is_plausible = request.seconds_saved() >= 0 && request.seconds_saved() <= kSecondsInADay;
  if (!is_plausible || !v1::ReportStartRequest::Result_IsValid(request.result()))
    return Invalid("the result is unknown, or seconds_saved is not from 0 to {}", kSecondsInADay);
  if (std::max(request.module().size(), request.name().size()) > kMaxKeyBytes)
    return Invalid("the module or the name is over the limit of {} bytes", kMaxKeyBytes);
  if (request.orders_size() > kMostOrders) return Invalid("there are over {} orders", kMostOrders);
  std::vector<FlightRecord> records;
  for (const std::string& order : request.orders()) {
    GK_ASSIGN_OR_RETURN(const size_t steps, CountStepsOf(order));
    const std::string id = NewRequestId();
    records.push_back({.module = request.module(),
                       .name = request.name(),
                       .caller = caller.name,
                       .request_id = id,
                       .dump_stem = DumpStem(request.module(), request.name(), id),
                       .steps = steps,
                       .text = std::make_shared<const std::string>(order)});
  }
  metrics_.GraphStarted(request.result(), request.seconds_saved());
  for (FlightRecord& record : records) {
    if (const Status kept = recorder_.Add(std::move(record)).status(); !kept.ok()) {
      metrics_.DumpFailed();
      log_.warn("could not save the execution order: {}", Message(kept));
    }
  }
  return v1::ReportStartResponse();
}

void TraceService::NotePurge(std::string name) {
  const std::scoped_lock lock(mutex_);
  purge_ = std::move(name);
  latest_keys_.Clear();
}

StatusOr<std::string> TraceService::MakerFor(std::string_view kernel_target) {
  GK_ASSIGN_OR_RETURN(std::string build, BuildDigest());
  if (kernel_target.empty()) return build;
  GK_ASSIGN_OR_RETURN(const kernels::Target* target, kernels::FindTarget(kernel_target));
  // Without its compiler, a server still answers for graphs that need no kernels.
  return Digest(build + compilers_.Get(target->compiler(), {}).value_or(""));
}

std::string_view TraceService::RefusalFor(const Caller& caller) {
  if (caller.name.empty()) {
    std::call_once(lack_of_callers_, [&] {
      log_.warn(
          "jobs on other machines trace again, since a server without callers shares no traces; give "
          "--token-file or --tls-client-ca");
    });
    return "the server has no callers, and so shares no traces";
  }
  if (std::ranges::count(no_uploads_from_, caller.name) > 0)
    return "the server takes no uploads from this caller";
  return cache_.is_on() ? "" : "the server has no cache";
}

}  // namespace graphkiln
