// .dat files: a graph, a request to replay, an executable or a rank's report. All carry their format's
// version.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/base/status.h"
#include "core/ir/graph.h"
#include "core/ranks/report.h"

namespace graphkiln {

inline constexpr int kStoredVersion = 2;
inline constexpr uint32_t kExecutableVersion = 1;

bool IsStoredFile(std::string_view bytes);

// Fails past protobuf's limit of 2 GB.
StatusOr<std::string> StoreGraph(const Graph& graph);
StatusOr<Graph> LoadGraph(std::string_view bytes, const OpRegistry& registry);

// `request` is a serialised CompileRequest.
std::string StoreRequest(std::string_view request);
StatusOr<std::string> LoadRequest(std::string_view bytes);

// `sealed` is a serialised SealedExecutable.
std::string StoreExecutable(std::string_view sealed);
StatusOr<std::string> LoadExecutable(std::string_view bytes);
// True of a truncated one too.
bool IsStoredExecutable(std::string_view bytes);

class ReportReader;

struct StoredReport {
  std::string job;
  uint64_t serial = 0;  // Orders a job's reports.
  ranks::Report report;
  std::string caller;
};

std::string StoreReport(const StoredReport& stored);
// The same in two files, of which the second is equal for all ranks that share the program.
std::string StoreReportWithoutList(const StoredReport& stored);
std::string StoreCollectiveList(const ranks::Program& program);

using CollectiveLists = std::map<std::string, std::shared_ptr<const ranks::Program>>;  // By digest.
Status LoadCollectiveList(std::string_view bytes, ReportReader& reader, CollectiveLists& lists);
// NOT_FOUND if its list is not among `lists`.
StatusOr<StoredReport> LoadReport(std::string_view bytes, ReportReader& reader,
                                  const CollectiveLists& lists = {});

}  // namespace graphkiln
