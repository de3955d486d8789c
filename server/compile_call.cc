// One compile request, from its bytes to its answer's.
#include <chrono>
#include <exception>

#include <spdlog/logger.h>

#include "core/base/text.h"
#include "core/formats/execution_order.h"
#include "core/formats/stored.h"
#include "core/formats/wire.h"
#include "core/ops/standard_ops.h"
#include "core/passes/pass_timer.h"
#include "server/compilation.h"
#include "server/graph_saver.h"
#include "server/service.h"

namespace graphkiln {
namespace {

using std::chrono::microseconds;

constexpr std::string_view kDefaultModule = "graphkiln";
constexpr size_t kMaxKeyBytes = 1024;
static_assert(static_cast<int>(CacheSource::kMerged) == v1::CACHE_RESULT_MERGED);

size_t Total(const OpCounts& counts) {
  size_t total = 0;
  for (const auto& [op, count] : counts) total += count;
  return total;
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
  Call(Service& service, size_t request_size, Respond respond)
      : service_(service), log_(*service.log_), request_size_(request_size), respond_(std::move(respond)) {
    response_.set_request_id(id_);
  }

  void Start(std::string_view request) {
    StatusOr<Graph> graph = Guarded([&] { return ReadRequest(request); });
    if (!graph.ok()) return Finish(graph.status());
    const auto compile = [&] {
      const ResultCache::Outcome outcome = Guarded([&] { return Compile(*std::move(graph)); });
      return outcome.ok() ? outcome : WithReproducer(outcome.status(), request);
    };
    if (cache_key_.empty()) return Deliver(CacheSource::kMiss, compile());
    service_.cache_.Get(cache_key_, compile, std::bind_front(&Call::Deliver, shared_from_this()));
  }

 private:
  StatusOr<Graph> ReadRequest(std::string_view bytes) {
    v1::CompileRequest request;
    const std::optional<Pieces> graph_bytes =
        ParseExcept({bytes}, v1::CompileRequest::kGraphFieldNumber, request);
    if (!graph_bytes) return Invalid("the request is not a valid graphkiln.v1.CompileRequest");
    if (std::max(request.module().size(), request.name().size()) > kMaxKeyBytes) {
      return Invalid("the module or the name is over the limit of {} bytes", kMaxKeyBytes);
    }
    if (request.save_graphs() && !service_.dumps_) {
      return absl::FailedPreconditionError(
          "save_graphs needs a dump directory; start the server with --dump-dir");
    }
    GK_ASSIGN_OR_RETURN(settings_, ReadOptions(request.options()));
    GK_ASSIGN_OR_RETURN(Graph graph, DecodeGraph(*graph_bytes, StandardOps()));

    key_.module = request.module().empty() ? kDefaultModule : request.module();
    key_.name = request.name().empty() ? Shorten(graph.text(graph.region(kMainRegion).name), kMaxKeyBytes)
                                       : request.name();
    dump_stem_ = DumpStem(key_.module, key_.name, id_);
    eager_ = request.eager();
    if (request.save_graphs()) saver_.emplace(*service_.dumps_, dump_stem_ + std::string(kGraphsSuffix));
    log_.info("[{}] compiling module {}, name {}: {} bytes", id_, Cite(key_.module), Cite(key_.name),
              request_size_);
    if (!saver_ && service_.cache_.is_on()) cache_key_ = CacheKey(graph, settings_);
    return graph;
  }

  ResultCache::Outcome Compile(Graph graph) {
    GK_ASSIGN_OR_RETURN(const Compilation compilation, CompileObserved(std::move(graph)));
    service_.metrics_.GraphCompiled(Total(compilation.before), Total(compilation.after));
    if (!compilation.outcome.still_changing.empty()) service_.metrics_.FixedPointMissed(compilation.pipeline);
    CachedResult result{.warnings = WarningsAbout(compilation), .steps = compilation.plan.steps.size()};
    if (service_.recorder_.is_on()) {
      std::string order = FormatExecutionOrder(compilation.graph, compilation.plan);
      order.shrink_to_fit();
      result.order = std::make_shared<const std::string>(std::move(order));
    }
    result.result = EncodeResult(compilation);
    return std::make_shared<const CachedResult>(std::move(result));
  }

  StatusOr<Compilation> CompileObserved(Graph graph) {
    PassTimer timer([&](const PassRun& run, microseconds duration) { NotePass(run, duration); });
    std::vector<PassObserver*> observers = {&timer};
    if (saver_) observers.push_back(&*saver_);
    StatusOr<Compilation> compilation = graphkiln::Compile(std::move(graph), settings_, observers);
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
    log_.info("[{}] {} took {} us{}", id_, entry.full_name(), duration.count(),
              run.changed ? ", changed" : "");
  }

  Status WithReproducer(const Status& failure, std::string_view request) {
    if (!service_.dumps_) return failure;
    const StatusOr<std::string> path =
        service_.dumps_->Write({.file = dump_stem_ + std::string(kReplaySuffix)}, StoreRequest(request));
    if (!Kept("the reproducer", path.status())) return failure;
    return {failure.code(), fmt::format("{} (to replay: {})", Message(failure), Escape(*path))};
  }

  void Deliver(CacheSource source, const ResultCache::Outcome& outcome) {
    service_.metrics_.CacheAnswered(source, service_.cache_.bytes());
    response_.set_cache(static_cast<v1::CacheResult>(source));
    Finish(outcome.ok() ? Guarded([&] { return Answer(**outcome); }) : outcome.status());
  }

  StatusOr<std::string> Answer(const CachedResult& result) {
    for (const std::string& warning : result.warnings) Warn(warning);
    if (!eager_ && result.order) {
      const StatusOr<std::string> path = service_.recorder_.Add({.module = key_.module,
                                                                 .name = key_.name,
                                                                 .request_id = id_,
                                                                 .dump_stem = dump_stem_,
                                                                 .steps = result.steps,
                                                                 .text = result.order});
      if (Kept("the execution order", path.status())) response_.set_record_path(AsUtf8(*path));
    }
    std::string answer = response_.SerializeAsString();
    AppendField(answer, v1::CompileResponse::kResultFieldNumber, result.result);
    return answer;
  }

  void Finish(StatusOr<std::string> answer) {
    if (!answer.ok()) Kept("the flight records", service_.recorder_.ExportAfterFailure());
    const auto elapsed = std::chrono::ceil<microseconds>(std::chrono::steady_clock::now() - start_);
    service_.metrics_.RequestServed(request_size_, elapsed);
    service_.metrics_.RequestEnded(answer.status().code());
    if (answer.ok()) {
      log_.info("[{}] ok in {} us, cache {}", id_, elapsed.count(),
                NameOf(static_cast<CacheSource>(response_.cache())));
    } else {
      log_.warn("[{}] {} in {} us: {}", id_, StatusLabel(answer.status().code()), elapsed.count(),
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
    log_.warn("[{}] {}", id_, warning);
    response_.add_warnings(warning);
  }

  Service& service_;
  spdlog::logger& log_;
  const size_t request_size_;
  const Respond respond_;
  const std::string id_ = NewRequestId();
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  v1::CompileResponse response_;
  RecordKey key_;
  std::string dump_stem_;
  CompileSettings settings_;
  std::string cache_key_;  // Empty if the cache is to stay out of it.
  std::optional<GraphSaver> saver_;
  bool eager_ = false;
};

void Service::Compile(std::string_view request, Respond respond) {
  std::make_shared<Call>(*this, request.size(), std::move(respond))->Start(request);
}

}  // namespace graphkiln
