// One compile request, from its bytes to its answer's.
#include <chrono>
#include <exception>

#include <spdlog/logger.h>

#include "core/base/digest.h"
#include "core/base/text.h"
#include "core/formats/execution_order.h"
#include "core/formats/stored.h"
#include "core/formats/wire.h"
#include "core/ops/standard_ops.h"
#include "core/passes/pass_timer.h"
#include "server/compilation.h"
#include "server/compile_request.h"
#include "server/graph_saver.h"
#include "server/service.h"
#include "server/unknown_fields.h"

namespace graphkiln {
namespace {

using std::chrono::microseconds;

constexpr std::string_view kDefaultModule = "graphkiln";
static_assert(static_cast<int>(CacheMode::kRefresh) == v1::CACHE_MODE_REFRESH);
static_assert(static_cast<int>(MissReason::kRefreshed) == v1::MISS_REASON_REFRESHED);
static_assert(static_cast<int>(CacheSource::kMerged) == v1::CACHE_RESULT_MERGED);

size_t Total(const OpCounts& counts) {
  size_t total = 0;
  for (const auto& [op, count] : counts) total += count;
  return total;
}

std::string RawDigest(const Pieces& graph) {
  std::string digests;
  for (const std::string_view piece : graph) digests += Digest(piece);
  return graph.size() == 1 ? digests : "pieces " + Digest(digests);
}

// Running out of memory ends one request, not the server.
template <typename Step>
auto Guarded(Step step) -> decltype(step()) {
  try {
    return step();
  } catch (const std::exception& error) {
    return Internal("the compile was abandoned: {}", error.what());
  }
}

}  // namespace

class Service::Call : public std::enable_shared_from_this<Call> {
 public:
  Call(Service& service, CallContext context, size_t request_size, Respond respond)
      : service_(service),
        context_(std::move(context)),
        log_(service.log_->clone(context_.request_id)),
        request_size_(request_size),
        respond_(std::move(respond)) {
    response_.set_request_id(context_.request_id);
  }

  // Nothing looks at `bytes` once this has returned.
  void Start(std::string_view bytes) {
    const StatusOr<ReceivedRequest> request =
        Guarded([&] { return ReceiveRequest(bytes, service_.max_nodes_); });
    if (!request.ok()) return Finish(request.status());
    key_ = {request->fields.module(), request->fields.name()};
    if (key_.module.empty()) key_.module = kDefaultModule;
    dump_stem_ = DumpStem(key_.module, key_.name, context_.request_id);
    const WorkInProgress::Entry in_progress(service_.work_, dump_stem_);

    std::optional<Graph> graph;  // Not read until it is needed.
    if (const Status prepared = Guarded([&] { return Prepare(*request, graph); }); !prepared.ok())
      return Finish(prepared);
    const auto compile = [&](const std::stop_token& stop) {
      const ResultCache::Outcome outcome = Guarded([&]() -> ResultCache::Outcome {
        if (!graph) {
          GK_ASSIGN_OR_RETURN(graph, DecodeGraph(request->graph, StandardOps(), stop));
        }
        return Compile(*std::move(graph), stop);
      });
      if (!outcome.ok() && !absl::IsCancelled(outcome.status())) SaveReproducer(bytes);
      return outcome;
    };
    service_.cache_.Get(cache_key_, cache_mode_, context_.stop, compile,
                        std::bind_front(&Call::Deliver, shared_from_this()));
  }

 private:
  Status Prepare(const ReceivedRequest& request, std::optional<Graph>& graph) {
    const v1::CompileRequest& fields = request.fields;
    GK_RETURN_IF_ERROR(RefuseUnknownFields({fields.SerializeAsString()}, *v1::CompileRequest::descriptor(),
                                           context_.caller.user_agent));
    if (fields.save_graphs() && !service_.dumps_) {
      return absl::FailedPreconditionError(
          "save_graphs needs a dump directory; start the server with --dump-dir");
    }
    GK_ASSIGN_OR_RETURN(settings_, ReadOptions(fields));
    eager_ = fields.eager();
    includes_order_ = fields.include_order();
    if (!fields.save_graphs() && service_.cache_.is_on())
      cache_mode_ = static_cast<CacheMode>(fields.cache());

    GK_ASSIGN_OR_RETURN(const GraphIdentity identity, Identify(request.graph, graph));
    if (cache_mode_ != CacheMode::kBypass)
      cache_key_ = {.graph = identity.digest, .options = DigestOf(settings_), .caller = context_.caller.name};
    if (settings_.kernel_target != nullptr) {
      GK_ASSIGN_OR_RETURN(cache_key_.compiler, service_.kernels_.compilers().Get(
                                                   settings_.kernel_target->compiler(), context_.stop));
    }
    if (key_.name.empty()) {
      key_.name = identity.name;
      dump_stem_ = DumpStem(key_.module, key_.name, context_.request_id);
    }
    if (fields.save_graphs())
      saver_.emplace(*service_.dumps_, dump_stem_ + std::string(kGraphsSuffix),
                     JobId{key_.module, context_.caller.name});
    const std::string& caller = context_.caller.name;
    log_->info("compiling module {}, name {}{}: {} bytes", Cite(key_.module), Cite(key_.name),
               caller.empty() ? "" : " for " + Cite(caller), request_size_);
    return OkStatus();
  }

  // Reads the graph, unless its bytes have come before.
  StatusOr<GraphIdentity> Identify(const Pieces& bytes, std::optional<Graph>& graph) {
    const bool needs_digest = cache_mode_ != CacheMode::kBypass;
    const std::string raw_digest = needs_digest ? RawDigest(bytes) : "";
    if (std::optional<GraphIdentity> known = service_.known_graphs_.Find(raw_digest))
      return *std::move(known);
    GK_RETURN_IF_ERROR(RefuseUnknownFields(bytes, *v1::Graph::descriptor(), context_.caller.user_agent));
    GK_ASSIGN_OR_RETURN(graph, DecodeGraph(bytes, StandardOps(), context_.stop));
    GraphIdentity identity{.name = Shorten(graph->text(graph->region(kMainRegion).name), kMaxKeyBytes)};
    if (needs_digest) {
      identity.digest = DigestOf(*graph);
      service_.known_graphs_.Add(raw_digest, identity);
    }
    return identity;
  }

  ResultCache::Outcome Compile(Graph graph, const std::stop_token& stop) {
    GK_ASSIGN_OR_RETURN(const Compilation compilation, CompileObserved(std::move(graph), stop));
    service_.metrics_.GraphCompiled(Total(compilation.before), Total(compilation.after));
    if (!compilation.outcome.still_changing.empty()) service_.metrics_.FixedPointMissed(compilation.pipeline);
    if (!compilation.fusion.fault.ok()) service_.metrics_.FusionFellBack();
    const bool has_other_compiler = !compilation.fusion.kernels.empty() &&
                                    !service_.kernels_.compilers().IsStill(
                                        settings_.kernel_target->compiler(), cache_key_.compiler, stop);
    CachedResult result{.warnings = WarningsAbout(compilation, settings_),
                        .steps = compilation.plan.steps.size(),
                        .is_uncacheable = !compilation.fusion.fault.ok() || has_other_compiler};
    // A later run may have its recorder on, and a job may store an executable for one.
    if (service_.recorder_.is_on() || service_.disk_cache_ || service_.store_ || compilation.executable) {
      std::string order = FormatExecutionOrder(compilation.graph, compilation.plan);
      order.shrink_to_fit();
      result.order = std::make_shared<const std::string>(std::move(order));
    }
    result.result = EncodeResult(compilation);
    return std::make_shared<const CachedResult>(std::move(result));
  }

  StatusOr<Compilation> CompileObserved(Graph graph, const std::stop_token& stop) {
    PassTimer timer([&](const PassRun& run, microseconds duration) { NotePass(run, duration); });
    std::vector<PassObserver*> observers = {&timer};
    if (saver_) observers.push_back(&*saver_);
    std::chrono::nanoseconds planning{};
    const CompileHelp help{.observers = observers,
                           .stop = stop,
                           .note_planning = [&](std::chrono::nanoseconds time) { planning += time; },
                           .compile_sources =
                               [&](std::span<const std::string> sources, const kernels::Target& target) {
                                 return service_.kernels_.Get(sources, target, cache_key_.compiler, stop,
                                                              context_.spread);
                               }};
    StatusOr<Compilation> compilation = graphkiln::Compile(std::move(graph), settings_, help);
    if (compilation.ok()) NotePlan(compilation->plan, planning);
    if (saver_ && compilation.ok() && compilation->executable)
      saver_->SaveExecutable(*compilation->executable);
    if (saver_ && Kept("the graphs", saver_->status()))
      response_.set_saved_graphs_directory(AsUtf8(saver_->path()));
    return compilation;
  }

  void NotePass(const PassRun& run, microseconds duration) {
    v1::PassRun& entry = *response_.add_pass_runs();
    entry.set_full_name(run.full_name());
    entry.set_pass_name(std::string(run.pass->name));
    entry.set_round(run.round);
    entry.set_changed(run.changed);
    entry.set_microseconds(duration.count());
    service_.metrics_.PassRan(run, duration);
    log_->info("{} took {} us{}", entry.full_name(), duration.count(), run.changed ? ", changed" : "");
  }

  void NotePlan(const Plan& plan, std::chrono::nanoseconds duration) {
    response_.set_plan_microseconds(std::chrono::ceil<microseconds>(duration).count());
    service_.metrics_.PlanMade(duration);
    const auto unsized = plan.summary.unsized_values;
    log_->info("planning took {} us, peak {} bytes{}", response_.plan_microseconds(), plan.summary.peak_bytes,
               unsized > 0 ? fmt::format(" without {} values of unknown size", unsized) : "");
  }

  void SaveReproducer(std::string_view request) {
    if (!service_.dumps_) return;
    const StatusOr<std::string> path = Guarded([&] {
      return service_.dumps_->Write(
          {.file = dump_stem_ + std::string(kReplaySuffix), .owner = {key_.module, context_.caller.name}},
          StoreRequest(request));
    });
    if (Kept("the reproducer", path.status())) reproducer_ = *path;
  }

  void Deliver(const ResultCache::Delivery& delivery) {
    service_.metrics_.CacheAnswered(delivery);
    response_.set_cache(static_cast<v1::CacheResult>(delivery.source));
    response_.set_miss_reason(static_cast<v1::MissReason>(delivery.reason));
    if (!delivery.stored.ok())
      log_->warn("the result is not in the disk cache: {}", Message(delivery.stored));
    const Status& status = delivery.outcome.status();
    if (status.ok() && !context_.CheckWanted().ok())
      return Finish(absl::CancelledError("the result came after the caller had left"));
    if (status.ok()) return Finish(Guarded([&] { return Answer(*delivery.outcome); }));
    if (reproducer_.empty()) return Finish(status);
    Finish(Status(status.code(), fmt::format("{} (to replay: {})", Message(status), Escape(reproducer_))));
  }

  StatusOr<CompileAnswer> Answer(const std::shared_ptr<const CachedResult>& shared) {
    const CachedResult& result = *shared;
    for (const std::string& warning : result.warnings) Warn(warning);
    response_.set_is_uncacheable(result.is_uncacheable);
    if (includes_order_ && result.order && settings_.executable.version() > 0)
      response_.set_order(*result.order);
    if (!eager_ && result.order) {
      const StatusOr<std::string> path = service_.recorder_.Add({.module = key_.module,
                                                                 .name = key_.name,
                                                                 .caller = context_.caller.name,
                                                                 .request_id = context_.request_id,
                                                                 .dump_stem = dump_stem_,
                                                                 .steps = result.steps,
                                                                 .text = result.order});
      if (Kept("the execution order", path.status())) response_.set_record_path(AsUtf8(*path));
    }
    return CompileAnswer{response_.SerializeAsString() +
                             FieldHeader(v1::CompileResponse::kResultFieldNumber, result.result.size()),
                         shared};
  }

  void Finish(StatusOr<CompileAnswer> answer) {
    if (absl::IsCancelled(answer.status())) {
      answer = Status(context_.CheckWanted().code(), answer.status().message());
    } else if (!answer.ok()) {
      Kept("the flight records", service_.recorder_.ExportUnwritten());
    }
    const auto elapsed = std::chrono::ceil<microseconds>(std::chrono::steady_clock::now() - start_);
    service_.metrics_.RequestServed(request_size_, elapsed);
    service_.metrics_.RequestEnded(answer.status().code());
    if (answer.ok()) {
      const std::string_view reason = NameOf(static_cast<MissReason>(response_.miss_reason()));
      log_->info("ok in {} us, cache {}{}{}", elapsed.count(),
                 NameOf(static_cast<CacheSource>(response_.cache())), reason.empty() ? "" : ": ", reason);
    } else {
      log_->warn("{} in {} us: {}", StatusLabel(answer.status().code()), elapsed.count(),
                 Message(answer.status()));
    }
    respond_(std::move(answer));
  }

  // A dump that fails never fails the compile.
  bool Kept(std::string_view what, const Status& status) {
    if (status.ok()) return true;
    service_.metrics_.DumpFailed();
    Warn(fmt::format("could not save {}: {}", what, Message(status)));
    return false;
  }

  void Warn(const std::string& warning) {
    log_->warn("{}", warning);
    response_.add_warnings(warning);
  }

  Service& service_;
  const CallContext context_;
  const std::shared_ptr<spdlog::logger> log_;
  const size_t request_size_;
  const Respond respond_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  v1::CompileResponse response_;
  RecordKey key_;
  std::string dump_stem_;
  CompileSettings settings_;
  CacheKey cache_key_;
  CacheMode cache_mode_ = CacheMode::kBypass;
  std::string reproducer_;  // Its path is for this caller alone, since it has the module and name in it.
  std::optional<GraphSaver> saver_;
  bool eager_ = false;
  bool includes_order_ = false;
};

void Service::Compile(std::string_view request, CallContext context, Respond respond) {
  std::make_shared<Call>(*this, std::move(context), request.size(), std::move(respond))->Start(request);
}

}  // namespace graphkiln
