#include "server/service.h"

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

namespace graphkiln {
namespace {

using std::chrono::microseconds;

constexpr std::string_view kDefaultModule = "graphkiln";
constexpr size_t kMaxKeyBytes = 1024;

size_t Total(const OpCounts& counts) {
  size_t total = 0;
  for (const auto& [op, count] : counts) total += count;
  return total;
}

// A path need not be UTF-8, and a protobuf string must.
std::string ForResponse(const std::string& path) { return IsUtf8(path) ? path : Escape(path); }

void ToProto(const FlightRecord& record, v1::Record& proto) {
  proto.set_module(record.module);
  proto.set_name(record.name);
  proto.set_request_id(record.request_id);
  proto.set_steps(record.steps);
  proto.set_path(ForResponse(record.path));
}

}  // namespace

// One compile request, from its bytes to its answer's.
class Service::Job {
 public:
  Job(Service& service, std::string_view request)
      : service_(service), log_(*service.log_), request_(request) {
    response_.set_request_id(id_);
  }

  StatusOr<std::string> Run() {
    const auto start = std::chrono::steady_clock::now();
    StatusOr<std::string> answer;
    try {
      answer = Answer();
    } catch (const std::exception& error) {  // Running out of memory ends this request, not the server.
      answer = Internal("the compile was abandoned: {}", error.what());
    }
    if (!answer.ok()) answer = LeaveEvidence(answer.status());

    const auto elapsed = std::chrono::ceil<microseconds>(std::chrono::steady_clock::now() - start);
    service_.metrics_.RequestServed(request_.size(), elapsed);
    service_.metrics_.RequestEnded(answer.status().code());
    if (answer.ok()) {
      log_.info("[{}] ok in {} us", id_, elapsed.count());
    } else {
      log_.warn("[{}] {} in {} us: {}", id_, StatusLabel(answer.status().code()), elapsed.count(),
                Message(answer.status()));
    }
    return answer;
  }

 private:
  StatusOr<std::string> Answer() {
    GK_ASSIGN_OR_RETURN(Graph graph, ReadRequest());
    GK_ASSIGN_OR_RETURN(const Compilation compilation, CompileObserved(std::move(graph)));
    service_.metrics_.GraphCompiled(Total(compilation.before), Total(compilation.after));
    if (!compilation.outcome.still_changing.empty()) service_.metrics_.FixedPointMissed(compilation.pipeline);
    for (const std::string& warning : WarningsAbout(compilation)) Warn(warning);
    if (!eager_ && service_.recorder_.is_on()) Record(compilation);
    std::string answer = response_.SerializeAsString();
    AppendField(answer, v1::CompileResponse::kResultFieldNumber, EncodeResult(compilation));
    return answer;
  }

  StatusOr<Graph> ReadRequest() {
    v1::CompileRequest request;
    const std::optional<Pieces> graph_bytes =
        ParseExcept({request_}, v1::CompileRequest::kGraphFieldNumber, request);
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
              request_.size());
    return graph;
  }

  StatusOr<Compilation> CompileObserved(Graph graph) {
    PassTimer timer([&](const PassRun& run, microseconds duration) { NotePass(run, duration); });
    std::vector<PassObserver*> observers = {&timer};
    if (saver_) observers.push_back(&*saver_);
    reached_passes_ = true;
    StatusOr<Compilation> compilation = graphkiln::Compile(std::move(graph), settings_, observers);
    if (saver_ && Kept("the graphs", saver_->status()))
      response_.set_saved_graphs_directory(ForResponse(saver_->path()));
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

  void Record(const Compilation& compilation) {
    std::string text = FormatExecutionOrder(compilation.graph, compilation.plan);
    text.shrink_to_fit();
    const StatusOr<std::string> path =
        service_.recorder_.Add({.module = key_.module,
                                .name = key_.name,
                                .request_id = id_,
                                .dump_stem = dump_stem_,
                                .steps = compilation.plan.steps.size(),
                                .text = std::make_shared<const std::string>(std::move(text))});
    if (Kept("the execution order", path.status())) response_.set_record_path(ForResponse(*path));
  }

  // The orders that came before a failure, and for a failure in a pass the file that replays it.
  Status LeaveEvidence(const Status& failure) {
    Kept("the flight records", service_.recorder_.ExportAfterFailure());
    if (!reached_passes_ || !service_.dumps_) return failure;
    const StatusOr<std::string> path =
        service_.dumps_->Write({.file = dump_stem_ + std::string(kReplaySuffix)}, StoreRequest(request_));
    if (!Kept("the reproducer", path.status())) return failure;
    return {failure.code(), fmt::format("{} (to replay: {})", Message(failure), Escape(*path))};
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
  const std::string_view request_;
  const std::string id_ = NewRequestId();
  v1::CompileResponse response_;
  RecordKey key_;
  std::string dump_stem_;
  CompileSettings settings_;
  std::optional<GraphSaver> saver_;
  bool eager_ = false;
  bool reached_passes_ = false;
};

Service::Service(const ServiceOptions& options, std::shared_ptr<spdlog::logger> log)
    : log_(std::move(log)),
      dumps_(options.dump_dir.empty()
                 ? nullptr
                 : std::make_unique<DumpDirectory>(options.dump_dir, options.dump_max_bytes)),
      recorder_(options.record_mode.value_or(RecordMode::kAlways), options.record_max_bytes, dumps_.get()) {
  if (dumps_ && dumps_->is_open_to_others()) {
    log_->warn(
        "the dump directory holds other files, so its mode is left as it is; other users can see the names "
        "in it");
  }
}

StatusOr<std::string> Service::Compile(std::string_view request) { return Job(*this, request).Run(); }

void Service::NoteRefusal(const Status& status) {
  metrics_.RequestEnded(status.code());
  log_->warn("[{}] {}: {}", NewRequestId(), StatusLabel(status.code()), Message(status));
}

v1::ListPassesResponse Service::ListPasses() {
  v1::ListPassesResponse response;
  for (const Pass& pass : AllPasses()) {
    auto& entry = *response.add_passes();
    entry.set_name(std::string(pass.name));
    entry.set_summary(std::string(pass.summary));
  }
  for (const Pipeline& pipeline : AllPipelines()) {
    auto& entry = *response.add_pipelines();
    entry.set_name(std::string(pipeline.name));
    entry.set_summary(std::string(pipeline.summary));
    entry.set_fixed_point(pipeline.to_fixed_point);
    for (const Pass* pass : pipeline.passes) entry.add_passes(std::string(pass->name));
  }
  return response;
}

v1::ListRecordsResponse Service::ListRecords(const v1::ListRecordsRequest& request) const {
  v1::ListRecordsResponse response;
  for (const FlightRecord& record : recorder_.Find({request.filter().module(), request.filter().name()})) {
    v1::Record& entry = *response.add_records();
    ToProto(record, entry);
    if (request.include_text()) entry.set_text(*record.text);
  }
  return response;
}

StatusOr<v1::ExportRecordsResponse> Service::ExportRecords(const v1::ExportRecordsRequest& request) {
  const auto records = recorder_.Export({request.filter().module(), request.filter().name()});
  if (absl::IsUnavailable(records.status())) metrics_.DumpFailed();
  GK_RETURN_IF_ERROR(records.status());
  v1::ExportRecordsResponse response;
  for (const FlightRecord& record : *records) ToProto(record, *response.add_records());
  return response;
}

}  // namespace graphkiln
