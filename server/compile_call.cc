// One compile request, from its bytes to its answer's.
#include <chrono>
#include <exception>

#include <spdlog/logger.h>

#include "core/base/build_name.h"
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
#include "server/memory_forecast.h"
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

// A crash is a fault of one build. A job may try one graph with several budgets and sizes.
RequestKeys KeysOf(const std::string& raw_digest, const std::string& options, CompileSettings settings) {
  settings.planning = {.memory_budget = settings.planning.memory_budget ? std::optional(0) : std::nullopt};
  settings.executable.Clear();
  return {.request = Digest(BuildName() + raw_digest + options),
          .family = Digest(BuildName() + raw_digest + DigestOf(settings) + "family")};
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

class Service::Call : public CompileCall, public std::enable_shared_from_this<Call> {
 public:
  Call(Service& service, std::string_view bytes, CallContext context, Respond respond)
      : service_(service),
        context_(std::move(context)),
        log_(service.log_->clone(context_.request_id)),
        bytes_(bytes),
        respond_(std::move(respond)),
        lease_(service.admission_.budget(), bytes.size()) {
    response_.set_request_id(context_.request_id);
    response_.set_server_build(BuildName());
  }

  bool AnswerFromMemory() override {
    if (const Status received = Guarded([&] { return Receive(); }); !received.ok()) return Fail(received);
    return Step([&] {
      if (identity_ && has_compiler_ && cache_mode_ == CacheMode::kUse && AnswerIfAtHand()) return true;
      if (!service_.admission_.is_on()) return false;
      request_keys_ = KeysOf(raw_digest_, cache_key_.options, settings_);
      return RefuseIfKnownBad(may_be_stored() ? Admission::Step::kRead : Admission::Step::kCompile);
    });
  }

  bool may_be_stored() const override {
    return failure_.ok() && cache_mode_ == CacheMode::kUse &&
           (service_.disk_cache_ || service_.store_ || !has_compiler_);
  }

  bool AnswerFromStorage() override {
    return Step([&] {
      if (const Status known = Guarded([&] { return Identify(false); }); !known.ok())
        return !absl::IsUnavailable(known) && Fail(known);
      GiveBackMemory();
      if (AnswerIfAtHand()) return true;
      const std::optional<ResultCache::Delivery> hit = service_.cache_.Lookup(cache_key_);
      if (hit) Deliver(*hit);
      return hit || RefuseIfKnownBad(Admission::Step::kCompile);
    });
  }

  void Compile() override {
    has_compile_thread_ = true;
    Step([&] {
      if (!failure_.ok()) return Fail(failure_);
      if (const Status known = Guarded([&] { return Identify(true); }); !known.ok()) return Fail(known);
      Announce();
      service_.cache_.Get(cache_key_, cache_mode_, context_.stop, std::bind_front(&Call::Produce, this),
                          Deliverer(), std::bind_front(&Call::GiveBackMemory, this));
      return true;
    });
  }

 private:
  // Once a step has merged the call into another, that one's thread may be answering it. So what comes after
  // `step` touches nothing that an answer uses.
  bool Step(const std::function<bool()>& step) {
    if (left_at_) start_ += std::chrono::steady_clock::now() - *left_at_;
    const WorkInProgress::Entry in_progress(service_.work_, dump_stem_);
    const bool is_answered = step();
    GiveBackMemory();
    left_at_ = std::chrono::steady_clock::now();
    return is_answered;
  }

  void GiveBackMemory() {
    graph_.reset();
    lease_.Release();
  }

  ResultCache::Deliver Deliverer() { return std::bind_front(&Call::Deliver, shared_from_this()); }

  bool AnswerIfAtHand() {
    CompleteKey();
    const bool is_answered = service_.cache_.GetIfAtHand(cache_key_, context_.stop, Deliverer());
    if (is_answered) Announce();
    return is_answered;
  }

  bool RefuseIfKnownBad(Admission::Step step) {
    const Status admitted = service_.admission_.CheckKnown(request_keys_, step);
    return !admitted.ok() && Fail(admitted);
  }

  // A failure exports all records, which hits must not wait for. So false if that is left to the last step.
  bool Fail(const Status& status) {
    if (!has_compile_thread_ && service_.recorder_.has_records_to_export()) {
      failure_ = status;
      return false;
    }
    Finish(status);
    return true;
  }

  Status Receive() {
    GK_ASSIGN_OR_RETURN(ReceivedRequest request, ReceiveRequest(bytes_, service_.max_nodes_));
    graph_bytes_ = std::move(request.graph);
    const v1::CompileRequest& fields = request.fields;
    key_ = {fields.module(), fields.name()};
    if (key_.module.empty()) key_.module = kDefaultModule;
    dump_stem_ = DumpStem(key_.module, key_.name, context_.request_id);
    GK_RETURN_IF_ERROR(RefuseUnknownFields({fields.SerializeAsString()}, *v1::CompileRequest::descriptor(),
                                           context_.caller.user_agent));
    saves_graphs_ = fields.save_graphs();
    if (saves_graphs_ && !service_.dumps_) {
      return absl::FailedPreconditionError(
          "save_graphs needs a dump directory; start the server with --dump-dir");
    }
    GK_ASSIGN_OR_RETURN(settings_, ReadOptions(fields));
    eager_ = fields.eager();
    includes_order_ = fields.include_order();
    if (!saves_graphs_ && service_.cache_.is_on()) cache_mode_ = static_cast<CacheMode>(fields.cache());

    cache_key_ = {.options = DigestOf(settings_), .caller = context_.caller.name};
    if (cache_mode_ != CacheMode::kBypass || service_.admission_.is_on())
      raw_digest_ = RawDigest(graph_bytes_);
    identity_ = service_.known_graphs_.Find(raw_digest_);
    if (settings_.kernel_target != nullptr)
      cache_key_.compiler =
          service_.kernels_.compilers().Find(settings_.kernel_target->compiler()).value_or("");
    has_compiler_ = settings_.kernel_target == nullptr || !cache_key_.compiler.empty();
    return OkStatus();
  }

  // Finds what the cache's key lacks. That reads the graph, unless its bytes have come before.
  Status Identify(bool may_wait) {
    if (!identity_) identity_ = service_.known_graphs_.Find(raw_digest_);
    if (!identity_) {
      GK_RETURN_IF_ERROR(Admit({.keys = request_keys_,
                                .step = Admission::Step::kRead,
                                .likely_bytes = LikelyBytesToRead(bytes_.size()),
                                .may_wait = may_wait,
                                .run = std::bind_front(&Call::ReadGraph, this)},
                               context_.stop));
    }
    if (settings_.kernel_target != nullptr) {
      GK_ASSIGN_OR_RETURN(cache_key_.compiler, service_.kernels_.compilers().Get(
                                                   settings_.kernel_target->compiler(), context_.stop));
    }
    CompleteKey();
    return OkStatus();
  }

  Status ReadGraph(const std::stop_token& stop) {
    GK_RETURN_IF_ERROR(
        RefuseUnknownFields(graph_bytes_, *v1::Graph::descriptor(), context_.caller.user_agent));
    GK_RETURN_IF_ERROR(Decode(stop));
    identity_ = {.name = Shorten(graph_->text(graph_->region(kMainRegion).name), kMaxKeyBytes),
                 .nodes = graph_->node_capacity()};
    if (cache_mode_ == CacheMode::kBypass) return OkStatus();
    identity_->digest = DigestOf(*graph_);
    service_.known_graphs_.Add(raw_digest_, *identity_);
    return OkStatus();
  }

  Status Decode(const std::stop_token& stop) {
    GK_ASSIGN_OR_RETURN(graph_, DecodeGraph(graph_bytes_, StandardOps(), stop));
    return OkStatus();
  }

  void CompleteKey() {
    cache_key_.graph = identity_->digest;
    if (key_.name.empty()) {
      key_.name = identity_->name;
      dump_stem_ = DumpStem(key_.module, key_.name, context_.request_id);
    }
  }

  // Not before the request is accepted, since a flood must not fill the log.
  void Announce() {
    std::call_once(announced_, [&] {
      const std::string& caller = context_.caller.name;
      log_->info("compiling module {}, name {}{}: {} bytes", Cite(key_.module), Cite(key_.name),
                 caller.empty() ? "" : " for " + Cite(caller), bytes_.size());
    });
  }

  Status Admit(Admission::Work work, const std::stop_token& stop) {
    work.request = bytes_;
    work.give_back = [this] { graph_.reset(); };
    return service_.admission_.Run(work, lease_, stop, *log_);
  }

  ResultCache::Outcome Produce(const std::stop_token& wanted) {
    ResultCache::Outcome outcome;
    const auto run = [&](const std::stop_token& stop) {
      outcome = Guarded([&]() -> ResultCache::Outcome {
        if (!graph_) GK_RETURN_IF_ERROR(Decode(stop));
        return CompileGraph(*std::exchange(graph_, {}), stop);
      });
      if (!outcome.ok() && !absl::IsCancelled(outcome.status())) SaveReproducer(bytes_);
      if (lease_.is_outgrown()) outcome = ResultCache::Outcome();
      return outcome.status();
    };
    const size_t likely =
        LikelyBytesToCompile(bytes_.size(), identity_->nodes, settings_.kernel_target != nullptr);
    GK_RETURN_IF_ERROR(Guarded([&] {
      return Admit(
          {.keys = request_keys_, .step = Admission::Step::kCompile, .likely_bytes = likely, .run = run},
          wanted);
    }));
    return outcome;
  }

  ResultCache::Outcome CompileGraph(Graph graph, const std::stop_token& stop) {
    GK_ASSIGN_OR_RETURN(const Compilation compilation, CompileObserved(std::move(graph), stop));
    GK_RETURN_IF_ERROR(lease_.Expect(LeastBytesToEncode(compilation.graph)));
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
    FusionForecast forecast(lease_);
    std::vector<PassObserver*> observers = {&timer, &forecast};
    // A compile that starts again leaves the graphs of its first try alone.
    if (saver_) dump_stem_ = DumpStem(key_.module, key_.name, context_.request_id);
    if (saves_graphs_)
      observers.push_back(&saver_.emplace(*service_.dumps_, dump_stem_ + std::string(kGraphsSuffix),
                                          JobId{key_.module, context_.caller.name}));
    response_.clear_pass_runs();
    std::chrono::nanoseconds planning{};
    const CompileHelp help{.observers = observers,
                           .stop = stop,
                           .note_planning = [&](std::chrono::nanoseconds time) { planning += time; },
                           .compile_sources =
                               [&](std::span<const std::string> sources, const kernels::Target& target) {
                                 return service_.kernels_.Get(sources, target, cache_key_.compiler,
                                                              cache_key_.caller, stop, context_.spread);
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
    Announce();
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
    } else if (!answer.ok() && (has_compile_thread_ || service_.recorder_.has_records_to_export())) {
      Kept("the flight records", service_.recorder_.ExportUnwritten());
    }
    const auto elapsed = std::chrono::ceil<microseconds>(std::chrono::steady_clock::now() - start_);
    service_.metrics_.RequestServed(bytes_.size(), elapsed);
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
  const std::string_view bytes_;  // Valid during the steps.
  const Respond respond_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();  // As if it never queued.
  std::optional<std::chrono::steady_clock::time_point> left_at_;  // When the latest step ended.
  std::once_flag announced_;
  Pieces graph_bytes_;
  std::string raw_digest_;
  RequestKeys request_keys_;
  std::optional<GraphIdentity> identity_;
  MemoryLease lease_;
  std::optional<Graph> graph_;  // Not read until it is needed, and held for one step.
  v1::CompileResponse response_;
  RecordKey key_;
  std::string dump_stem_;
  CompileSettings settings_;
  CacheKey cache_key_;
  CacheMode cache_mode_ = CacheMode::kBypass;
  std::string reproducer_;  // Its path is for this caller alone, since it has the module and name in it.
  std::optional<GraphSaver> saver_;
  Status failure_;  // Of an earlier step, and not yet answered.
  std::atomic<bool> has_compile_thread_ = false;
  bool has_compiler_ = false;
  bool saves_graphs_ = false;
  bool eager_ = false;
  bool includes_order_ = false;
};

std::shared_ptr<CompileCall> Service::Begin(std::string_view request, CallContext context, Respond respond) {
  return std::make_shared<Call>(*this, request, std::move(context), std::move(respond));
}

}  // namespace graphkiln
