#include <algorithm>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/target.h"
#include "core/base/text.h"

namespace graphkiln::cli {
namespace {

using Records = google::protobuf::RepeatedPtrField<v1::Record>;

StatusOr<Records> Fetch(const RecordsCommand& command) {
  GK_ASSIGN_OR_RETURN(const client::Connection server, Connect(command.target));
  if (command.export_now) {
    v1::ExportRecordsRequest request;
    *request.mutable_filter() = command.filter;
    GK_ASSIGN_OR_RETURN(const v1::ExportRecordsResponse response, server.ExportRecords(request));
    return response.records();
  }
  v1::ListRecordsRequest request;
  *request.mutable_filter() = command.filter;
  request.set_include_text(command.show);
  GK_ASSIGN_OR_RETURN(const v1::ListRecordsResponse response, server.ListRecords(request));
  return response.records();
}

Json ToJson(const Records& records) {
  Json json = Json::array();
  for (const v1::Record& record : records) {
    json.push_back({{"module", record.module()},
                    {"name", record.name()},
                    {"caller", record.caller()},
                    {"request_id", record.request_id()},
                    {"steps", record.steps()},
                    {"path", record.path()}});
    if (!record.text().empty()) json.back()["text"] = record.text();
  }
  return {{"records", json}};
}

}  // namespace

Status Run(const RecordsCommand& command) {
  GK_ASSIGN_OR_RETURN(const Records records, Fetch(command));
  if (command.json) {
    PrintJson(ToJson(records));
  } else if (command.show) {
    for (const v1::Record& record : records) {
      fmt::print("module {}, name {}, request {}\n{}", Quote(record.module()), Quote(record.name()),
                 record.request_id(), record.text());
    }
  } else {
    std::vector<Row> rows = {{"caller", "module", "name", "request", "steps", "exported to"}};
    for (const v1::Record& record : records) {
      rows.push_back({Escape(record.caller()), Escape(record.module()), Escape(record.name()),
                      record.request_id(), std::to_string(record.steps()), Escape(record.path())});
    }
    const bool has_callers =
        std::ranges::any_of(records, [](const v1::Record& each) { return !each.caller().empty(); });
    for (Row& row : rows) row.erase(row.begin(), row.begin() + (has_callers ? 0 : 1));
    PrintTable(has_callers ? "<<<<><" : "<<<><", rows);
  }
  return OkStatus();
}

}  // namespace graphkiln::cli
