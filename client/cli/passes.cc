#include <fmt/format.h>
#include <fmt/ranges.h>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/target.h"

namespace graphkiln::cli {

namespace {

StatusOr<v1::ListPassesResponse> FetchPasses(const Target& target) {
  if (target.server.empty()) return Service::ListPasses();
  GK_ASSIGN_OR_RETURN(const client::Connection server, Connect(target));
  return server.ListPasses();
}

Json RewritesAsJson(const v1::ListPassesResponse::Pass& pass) {
  Json rewrites = Json::array();
  for (const auto& rewrite : pass.rewrites()) {
    rewrites.push_back({{"name", rewrite.name()},
                        {"pattern", rewrite.pattern()},
                        {"changes_rounding", rewrite.changes_rounding()},
                        {"first_opset", rewrite.first_opset()}});
  }
  return rewrites;
}

std::string NotesOn(const v1::ListPassesResponse::Rewrite& rewrite) {
  std::vector<std::string> notes;
  if (rewrite.changes_rounding()) notes.emplace_back("changes rounding");
  if (rewrite.first_opset() > 0) notes.push_back(fmt::format("from opset {}", rewrite.first_opset()));
  return notes.empty() ? "" : fmt::format("({})", fmt::join(notes, ", "));
}

}  // namespace

Status Run(const PassesCommand& command) {
  GK_ASSIGN_OR_RETURN(const v1::ListPassesResponse list, FetchPasses(command.target));
  if (command.json) {
    Json json;
    for (const auto& pass : list.passes())
      json["passes"].push_back(
          {{"name", pass.name()}, {"summary", pass.summary()}, {"rewrites", RewritesAsJson(pass)}});
    for (const auto& pipeline : list.pipelines()) {
      json["pipelines"].push_back({{"name", pipeline.name()},
                                   {"summary", pipeline.summary()},
                                   {"fixed_point", pipeline.fixed_point()},
                                   {"passes", pipeline.passes()}});
    }
    for (const auto& pass : list.kernel_passes())
      json["kernel_passes"].push_back({{"name", pass.name()}, {"summary", pass.summary()}});
    PrintJson(json);
    return OkStatus();
  }
  std::vector<Row> rows = {{"pass"}};
  for (const auto& pass : list.passes()) {
    rows.push_back({"  " + pass.name(), pass.summary()});
    for (const auto& rewrite : pass.rewrites()) rows.push_back({"    " + rewrite.name(), NotesOn(rewrite)});
  }
  rows.insert(rows.end(), {{}, {"kernel pass"}});
  for (const auto& pass : list.kernel_passes()) rows.push_back({"  " + pass.name(), pass.summary()});
  rows.insert(rows.end(), {{}, {"pipeline"}});
  for (const auto& pipeline : list.pipelines()) {
    rows.push_back({"  " + pipeline.name(), pipeline.summary()});
    if (pipeline.passes_size() < list.passes_size())
      rows.push_back({"", fmt::format("({})", fmt::join(pipeline.passes(), ", "))});
  }
  PrintTable("<<", rows);
  return OkStatus();
}

}  // namespace graphkiln::cli
