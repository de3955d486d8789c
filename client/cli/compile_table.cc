#include "client/cli/compile_table.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/str_replace.h>

#include "client/cli/output.h"
#include "client/cli/plan_json.h"
#include "core/base/text.h"
#include "server/parts/cache_types.h"

namespace graphkiln::cli {
namespace {

v1::OpCount TotalOps(const v1::CompileResult& result) {
  v1::OpCount total;
  for (const v1::OpCount& count : result.op_counts()) {
    total.set_before(total.before() + count.before());
    total.set_after(total.after() + count.after());
  }
  return total;
}

void PrintInterface(const WrittenModel& model, ReportForm form) {
  constexpr size_t kMostPorts = 3;
  constexpr size_t kLongestText = 48;
  std::vector<Row> rows;
  for (const auto& [kind, ports] : {std::pair("input", &model.inputs), std::pair("output", &model.outputs)}) {
    const bool shows_all = form == ReportForm::kDetails || ports->size() <= kMostPorts;
    for (const WrittenModel::Port& port :
         std::span(*ports).first(shows_all ? ports->size() : kMostPorts - 1)) {
      const size_t limit = form == ReportForm::kDetails ? SIZE_MAX : kLongestText;
      rows.push_back({kind, Escape(Shorten(port.name, limit)), Shorten(ToString(port.type), limit)});
    }
    if (!shows_all) rows.push_back({"", fmt::format("and {} more", ports->size() - kMostPorts + 1)});
  }
  PrintTable("<<<", rows);
  fmt::print("\n");
}

int64_t ChangeOf(const v1::OpCount& count) { return int64_t{count.after()} - count.before(); }

std::vector<v1::OpCount> LargestChanges(std::vector<v1::OpCount> counts) {
  constexpr size_t kMostChanges = 6;
  std::erase_if(counts, [](const v1::OpCount& count) { return ChangeOf(count) == 0; });
  std::ranges::stable_sort(counts, {}, [](const v1::OpCount& count) { return -std::abs(ChangeOf(count)); });
  counts.resize(std::min(counts.size(), kMostChanges));
  return counts;
}

void PrintChanges(const client::Report& report, ReportForm form) {
  const v1::CompileResult& result = report.response.result();
  std::vector<Row> rows = {{"", "before", "after", "change"}};
  if (report.written) {
    const auto before = static_cast<int64_t>(report.input_bytes);
    const auto after = static_cast<int64_t>(report.written->bytes);
    const int64_t percent =
        std::llround(100 * static_cast<double>(after - before) / static_cast<double>(before));
    rows.push_back(
        {"size", InUnits(before), InUnits(after), percent == 0 ? "" : fmt::format("{:+}%", percent)});
  }
  const auto add = [&](const std::string& label, const v1::OpCount& count) {
    rows.push_back({label, std::to_string(count.before()), std::to_string(count.after()),
                    ChangeOf(count) == 0 ? "" : fmt::format("{:+}", ChangeOf(count))});
  };
  add("ops", TotalOps(result));
  const std::vector<v1::OpCount> counts(result.op_counts().begin(), result.op_counts().end());
  for (const v1::OpCount& count : form == ReportForm::kDetails ? counts : LargestChanges(counts))
    add("  " + Escape(count.op()), count);
  PrintTable("<>>>", rows);
}

void PrintRewrites(const v1::CompileResult& result) {
  if (result.rewrite_counts().empty()) return;
  std::vector<Row> rows = {{"rewrite", "fired"}};
  for (const v1::RewriteCount& count : result.rewrite_counts())
    rows.push_back({Escape(count.rewrite()), std::to_string(count.count())});
  PrintTable("<>", rows);
  fmt::print("\n");
}

void PrintPasses(const v1::CompileResponse& response) {
  std::vector<Row> rows = {{"pass", "time (us)"}};
  uint64_t total = 0;
  for (const v1::PassRun& run : response.pass_runs()) {
    rows.push_back(
        {Escape(run.full_name()), std::to_string(run.microseconds()), run.changed() ? "changed" : ""});
    total += run.microseconds();
  }
  rows.push_back({"total", std::to_string(total)});
  rows.push_back({"planning", std::to_string(response.plan_microseconds())});
  PrintTable("<><", rows);
}

void PrintPlan(const v1::PlanSummary& plan) {
  if (plan.unbounded_symbols_size() > 0) {
    fmt::print("\nmemory is not planned for {} values; give --bound for {}{}\n", plan.unsized_values(),
               Cite(plan.unbounded_symbols(0)),
               plan.unbounded_symbols_size() > 1
                   ? fmt::format(" and {} more", plan.unbounded_symbols_size() - 1)
                   : "");
    return;
  }
  fmt::print("\npeak {} (submitted order {}, lower bound {}), arena {} (lower bound {})\n",
             InUnits(plan.peak_bytes()), InUnits(plan.submitted_peak_bytes()),
             InUnits(plan.peak_lower_bound_bytes()), InUnits(plan.arena_bytes()),
             InUnits(plan.arena_lower_bound_bytes()));
  if (plan.unsized_values() > 0)
    fmt::print("these leave out {} values of unknown size\n", plan.unsized_values());
}

// A newer server may have reasons that this program does not know.
std::string_view ReasonOf(const v1::CompileResponse& response) {
  return v1::MissReason_IsValid(response.miss_reason())
             ? NameOf(static_cast<MissReason>(response.miss_reason()))
             : "";
}

void PrintDetails(const v1::CompileResponse& response) {
  fmt::print("\n");
  PrintRewrites(response.result());
  if (response.cache() == v1::CACHE_RESULT_MISS) {
    PrintPasses(response);
  } else {
    fmt::print("no pass ran: the server had this result from an equal request\n");
  }
}

void PrintTables(const client::Report& report, ReportForm form) {
  const v1::CompileResponse& response = report.response;
  if (report.written) PrintInterface(*report.written, form);
  PrintChanges(report, form);
  if (form == ReportForm::kDetails) PrintDetails(response);
  PrintPlan(response.result().plan().summary());
  if (const uint32_t count = report.weights_as_inputs; count > 0) {
    fmt::print("{} {}; --fold-inputs lets passes fold {}\n", count,
               count == 1 ? "weight is listed as an input" : "weights are listed as inputs",
               count == 1 ? "it" : "them");
  }
  fmt::print("request {}: {} bytes sent, {} steps planned\n", Escape(response.request_id()),
             report.request_bytes, report.steps);
  if (!ReasonOf(response).empty() && response.miss_reason() != v1::MISS_REASON_BYPASSED)
    fmt::print("cache miss: {}\n", absl::StrReplaceAll(std::string(ReasonOf(response)), {{"_", " "}}));
  if (!response.record_path().empty()) fmt::print("execution order: {}\n", Escape(response.record_path()));
  if (!response.saved_graphs_directory().empty())
    fmt::print("saved graphs: {}\n", Escape(response.saved_graphs_directory()));
}

Json PortsAsJson(const std::vector<WrittenModel::Port>& ports) {
  Json json = Json::array();
  for (const WrittenModel::Port& port : ports)
    json.push_back({{"name", port.name}, {"type", ToString(port.type)}});
  return json;
}

Json ToJson(const client::Report& report) {
  const v1::CompileResponse& response = report.response;
  const v1::CompileResult& result = response.result();
  const v1::OpCount total = TotalOps(result);
  Json json = {{"request_id", response.request_id()},
               {"server_build", response.server_build()},
               {"request_bytes", report.request_bytes},
               {"cache", NameOf(static_cast<CacheSource>(response.cache()))},
               {"miss_reason", ReasonOf(response)},
               {"pipeline", result.pipeline()},
               {"rounds", result.rounds()},
               {"still_changing_passes", result.still_changing_passes()},
               {"ops_before", total.before()},
               {"ops_after", total.after()},
               {"steps", report.steps},
               {"plan", {{"summary", SummaryAsJson(result.plan().summary())}}},
               {"plan_microseconds", response.plan_microseconds()},
               {"record_path", response.record_path()},
               {"saved_graphs_directory", response.saved_graphs_directory()},
               {"warnings", response.warnings()},
               {"op_counts", Json::array()},
               {"rewrite_counts", Json::array()},
               {"pass_runs", Json::array()}};
  for (const v1::OpCount& count : result.op_counts()) {
    json["op_counts"].push_back({{"op", count.op()}, {"before", count.before()}, {"after", count.after()}});
  }
  for (const v1::RewriteCount& count : result.rewrite_counts())
    json["rewrite_counts"].push_back({{"rewrite", count.rewrite()}, {"count", count.count()}});
  for (const v1::PassRun& run : response.pass_runs()) {
    json["pass_runs"].push_back({{"full_name", run.full_name()},
                                 {"pass_name", run.pass_name()},
                                 {"round", run.round()},
                                 {"changed", run.changed()},
                                 {"microseconds", run.microseconds()}});
  }
  if (report.written) {
    json.update({{"inputs", PortsAsJson(report.written->inputs)},
                 {"outputs", PortsAsJson(report.written->outputs)},
                 {"bytes_before", report.input_bytes},
                 {"bytes_after", report.written->bytes},
                 {"weights_as_inputs", report.weights_as_inputs}});
  }
  return json;
}

}  // namespace

void PrintReport(const client::Report& report, ReportForm form) {
  if (form == ReportForm::kJson) {
    PrintJson(ToJson(report));
  } else {
    PrintTables(report, form);
  }
  PrintWarnings(report);
}

void PrintWarnings(const client::Report& report) {
  for (const std::string& warning : report.response.warnings())
    fmt::print(stderr, "graphkiln: warning: {}\n", warning);
}

}  // namespace graphkiln::cli
