#include "server/service.h"

#include <future>
#include <set>

#include <spdlog/logger.h>

#include "core/base/text.h"

namespace graphkiln {
namespace {

void ToProto(const FlightRecord& record, v1::Record& proto) {
  proto.set_module(record.module);
  proto.set_name(record.name);
  proto.set_request_id(record.request_id);
  proto.set_steps(record.steps);
  proto.set_path(AsUtf8(record.path));
}

}  // namespace

Service::Service(const ServiceOptions& options, std::shared_ptr<spdlog::logger> log)
    : log_(std::move(log)),
      dumps_(options.dump_dir.empty()
                 ? nullptr
                 : std::make_unique<DumpDirectory>(options.dump_dir, options.dump_max_bytes)),
      recorder_(options.record_mode.value_or(RecordMode::kAlways), options.record_max_bytes, dumps_.get()),
      cache_(options.memory_cache_max_bytes),
      ranks_(options.jobs, recorder_, dumps_.get(), metrics_, *log_) {
  if (dumps_ && dumps_->is_open_to_others()) {
    log_->warn(
        "the dump directory holds other files, so its mode is left as it is; other users can see the names "
        "in it");
  }
}

StatusOr<std::string> Service::Compile(std::string_view request) {
  const auto answer = std::make_shared<std::promise<StatusOr<std::string>>>();
  Compile(request, [answer](StatusOr<std::string> bytes) { answer->set_value(std::move(bytes)); });
  return answer->get_future().get();
}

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
  std::set<std::string> jobs = {request.filter().module()};
  for (const FlightRecord& record : *records) jobs.insert(record.module);
  for (const std::string& job : jobs) {
    if (const Status saved = ranks_.SaveReports(job); !saved.ok())
      return absl::UnavailableError(saved.message());
  }
  v1::ExportRecordsResponse response;
  for (const FlightRecord& record : *records) ToProto(record, *response.add_records());
  return response;
}

}  // namespace graphkiln
