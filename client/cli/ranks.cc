// The command ranks: the server's verdict again, from the reports that it saved.
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "core/base/files.h"
#include "core/formats/rank_reports.h"
#include "core/formats/stored.h"
#include "core/ranks/difference.h"
#include "core/ranks/verdict.h"
#include "core/ranks/wording.h"

namespace graphkiln::cli {
namespace {

namespace fs = std::filesystem;
using ranks::Rank;

struct SavedJob {
  std::string id;
  std::multimap<uint64_t, ranks::Report> reports;  // By serial.
  fs::file_time_type last_written = fs::file_time_type::min();
};

StatusOr<std::vector<fs::path>> FindFiles(const std::vector<std::string>& inputs) {
  std::vector<fs::path> files;
  for (const fs::path input : inputs) {
    std::error_code error;
    if (!fs::is_directory(input, error)) {
      if (!input.native().ends_with(kOrderSuffix)) files.push_back(input);
      continue;
    }
    for (const fs::directory_entry& entry : fs::directory_iterator(input, error)) {
      if (entry.path().native().ends_with(kReportSuffix)) files.push_back(entry.path());
    }
    if (error) return AtFile(input, Invalid("cannot list it: {}", error.message()));
  }
  if (files.empty())
    return Invalid(
        "found no {} file; ranks send reports only to a server that they share, and it saves them in its "
        "--dump-dir",
        kReportSuffix);
  std::ranges::sort(files);
  return files;
}

bool IsList(const fs::path& file) { return file.native().ends_with(kListSuffix); }

// Those among `files`, and those beside their reports. A list with many names is read once.
StatusOr<CollectiveLists> ReadLists(const std::vector<fs::path>& files, ReportReader& reader) {
  CollectiveLists lists;
  std::set<std::pair<dev_t, ino_t>> seen;
  for (std::string list : files) {
    if (!IsList(list) && list.ends_with(kReportSuffix))
      list.replace(list.size() - kReportSuffix.size(), kReportSuffix.size(), kListSuffix);
    struct stat info = {};
    if (!IsList(list) || stat(list.c_str(), &info) != 0 || !seen.emplace(info.st_dev, info.st_ino).second)
      continue;
    GK_ASSIGN_OR_RETURN(const Bytes content, AtFile(list, Bytes::MapFile(list)));
    GK_RETURN_IF_ERROR(AtFile(list, LoadCollectiveList(content.view(), reader, lists)));
  }
  return lists;
}

Status ReadInto(std::map<JobId, SavedJob>& jobs, const fs::path& file, ReportReader& reader,
                const CollectiveLists& lists) {
  GK_ASSIGN_OR_RETURN(const Bytes content, Bytes::MapFile(file));
  StatusOr<StoredReport> loaded = LoadReport(content.view(), reader, lists);
  if (absl::IsNotFound(loaded.status())) {
    fmt::print(stderr, "graphkiln: {} is left out, since the {} file beside it is missing\n",
               Escape(file.native()), kListSuffix);
    return OkStatus();
  }
  GK_ASSIGN_OR_RETURN(StoredReport stored, std::move(loaded));
  SavedJob& job = jobs[{stored.job, stored.caller}];
  job.id = stored.job;
  job.last_written = std::max(job.last_written, fs::last_write_time(file));
  if (!job.reports.empty()) {
    const ranks::Report& other = job.reports.begin()->second;
    if (other.world_size != stored.report.world_size)
      return Invalid("it says that the job has {} ranks, and another file says {}", stored.report.world_size,
                     other.world_size);
  }
  job.reports.emplace(stored.serial, std::move(stored.report));
  return OkStatus();
}

StatusOr<SavedJob> ReadJob(const RanksCommand& command) {
  GK_ASSIGN_OR_RETURN(const std::vector<fs::path> files, FindFiles(command.inputs));
  std::map<JobId, SavedJob> jobs;
  ReportReader reader;
  GK_ASSIGN_OR_RETURN(const CollectiveLists lists, ReadLists(files, reader));
  for (const fs::path& file : files) {
    if (!IsList(file)) GK_RETURN_IF_ERROR(AtFile(file, ReadInto(jobs, file, reader, lists)));
  }
  if (jobs.empty())
    return Invalid("found no whole report; a long one is a {} file and a {} file", kReportSuffix,
                   kListSuffix);
  const auto find_latest = [&] {
    return std::ranges::max_element(jobs, {}, [](const auto& entry) { return entry.second.last_written; });
  };
  const std::string latest = find_latest()->first.name;
  std::erase_if(jobs, [&](const auto& entry) {
    const auto& [name, caller] = entry.first;
    return (!command.job.empty() && name != command.job) || command.caller.value_or(caller) != caller;
  });
  if (jobs.empty()) {
    return Invalid("there is no report of {}{}; the latest job is {}",
                   command.job.empty() ? "a job" : "--job " + Cite(command.job),
                   command.caller ? " from --caller " + Cite(*command.caller) : "", Cite(latest));
  }
  if (jobs.size() > 1)
    fmt::print(stderr, "graphkiln: this is the latest of {} jobs; --job and --caller pick another\n",
               jobs.size());
  return std::move(find_latest()->second);
}

// Those asked for, or else two that the verdict sets against each other.
std::optional<std::array<Rank, 2>> RanksToCompare(const RanksCommand& command, const ranks::Lineup& lineup,
                                                  const ranks::Verdict& verdict) {
  std::vector<Rank> chosen = command.compare;
  for (const ranks::Party& party : verdict.parties) {
    if (lineup.FindMember(party.ranks[0]) != nullptr) chosen.push_back(party.ranks[0]);
  }
  return chosen.size() < 2 ? std::nullopt : std::optional(std::array{chosen[0], chosen[1]});
}

Json ToJson(const std::optional<ranks::Collective>& collective) {
  if (!collective) return nullptr;
  return {{"op", collective->op},     {"dtype", collective->dtype},   {"shape", collective->shape},
          {"node", collective->node}, {"source", collective->source}, {"description", Describe(*collective)}};
}

Json ToJson(const std::string& job, const ranks::Verdict& verdict) {
  Json json = {{"job", job},
               {"finding", NameOf(verdict.finding)},
               {"message", verdict.message},
               {"parties", Json::array()}};
  for (const ranks::Party& party : verdict.parties)
    json["parties"].push_back({{"ranks", party.ranks}, {"collective", ToJson(party.collective)}});
  return json;
}

}  // namespace

Status Run(const RanksCommand& command) {
  GK_ASSIGN_OR_RETURN(const SavedJob job, ReadJob(command));
  std::vector<const ranks::Report*> reports;
  reports.reserve(job.reports.size());
  for (const auto& [serial, report] : job.reports) reports.push_back(&report);
  const ranks::Lineup lineup(reports);
  for (const Rank rank : command.compare) {
    if (lineup.FindMember(rank) == nullptr) return Invalid("--compare: there is no report of rank {}", rank);
  }
  const ranks::Verdict verdict = Judge(lineup).verdict;

  Json json = ToJson(job.id, verdict);
  std::string text = fmt::format("job {}: {}\n", Escape(job.id), verdict.message);
  if (const auto pair = RanksToCompare(command, lineup, verdict)) {
    const ranks::Difference difference =
        FindFirstDifference(lineup, *lineup.FindMember((*pair)[0]), *lineup.FindMember((*pair)[1]));
    text += fmt::format("\n{}\n", Describe(lineup, difference, *pair));
    json["difference"] = {{"ranks", *pair}, {"agreed", difference.agreed}, {"next", Json::array()}};
    for (const std::optional<ranks::Visit>& visit : difference.next)
      json["difference"]["next"].push_back(ToJson(visit ? std::optional(visit->collective()) : std::nullopt));
  }
  if (command.json) {
    PrintJson(json);
  } else {
    fmt::print("{}", text);
  }
  return IsFault(verdict.finding) ? absl::FailedPreconditionError("the job's collectives cannot complete")
                                  : OkStatus();
}

}  // namespace graphkiln::cli
