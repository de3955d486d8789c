#include "core/formats/stored.h"

#include "core/formats/messages.h"
#include "core/formats/migration.h"
#include "core/formats/rank_reports.h"
#include "core/formats/wire.h"
#include "graphkiln/v1/stored.pb.h"

namespace graphkiln {
namespace {

constexpr std::string_view kFirstField = "\x0a\x09graphkiln";

Status Damaged() { return Invalid("the file is cut short or damaged"); }

std::string Store(int version, uint64_t field, std::string_view content) {
  v1::StoredFile header;
  header.set_magic("graphkiln");
  header.set_version(version);
  std::string bytes = header.SerializeAsString();
  AppendField(bytes, field, content);
  return bytes;
}

StatusOr<Pieces> Load(std::string_view bytes, uint64_t field) {
  if (!IsStoredFile(bytes)) return Invalid("this is not a file that graphkiln stored");
  v1::StoredFile rest;
  std::optional<Pieces> content = ParseExcept({bytes}, field, rest);
  if (rest.version() > kStoredVersion) {
    return Invalid("the file has format version {}, and this release reads up to {}", rest.version(),
                   kStoredVersion);
  }
  if (!content || (content->empty() && rest.content_case() == v1::StoredFile::CONTENT_NOT_SET)) {
    return Damaged();
  }
  if (!content->empty()) return *std::move(content);
  if (rest.has_graph()) return Invalid("the file holds a graph; use `graphkiln compile`");
  if (rest.has_request()) return Invalid("the file holds a request; use `graphkiln replay`");
  if (rest.has_executable()) return Invalid("the file holds an executable; use `graphkiln inspect`");
  return Invalid("the file holds a rank's report; use `graphkiln ranks`");
}

v1::StoredRankReport EnvelopeOf(const StoredReport& stored) {
  v1::StoredRankReport proto;
  proto.set_job(stored.job);
  proto.set_caller(stored.caller);
  proto.set_serial(stored.serial);
  return proto;
}

}  // namespace

bool IsStoredFile(std::string_view bytes) { return bytes.starts_with(kFirstField); }

StatusOr<std::string> StoreGraph(const Graph& graph) {
  std::string bytes = Store(FormatVersionFor(graph), v1::StoredFile::kGraphFieldNumber, EncodeGraph(graph));
  if (bytes.size() > kMaxMessageBytes)
    return Invalid("{} bytes are over protobuf's limit of 2 GB", bytes.size());
  return bytes;
}

StatusOr<Graph> LoadGraph(std::string_view bytes, const OpRegistry& registry) {
  GK_ASSIGN_OR_RETURN(const Pieces graph, Load(bytes, v1::StoredFile::kGraphFieldNumber));
  return DecodeGraph(graph, registry);
}

std::string StoreRequest(std::string_view request) {
  return Store(kStoredVersion, v1::StoredFile::kRequestFieldNumber, request);
}

StatusOr<std::string> LoadRequest(std::string_view bytes) {
  GK_ASSIGN_OR_RETURN(const Pieces request, Load(bytes, v1::StoredFile::kRequestFieldNumber));
  return std::string(request.back());
}

std::string StoreExecutable(std::string_view sealed) {
  return Store(kStoredVersion, v1::StoredFile::kExecutableFieldNumber, sealed);
}

StatusOr<std::string> LoadExecutable(std::string_view bytes) {
  GK_ASSIGN_OR_RETURN(const Pieces sealed, Load(bytes, v1::StoredFile::kExecutableFieldNumber));
  return std::string(sealed.back());
}

bool IsStoredExecutable(std::string_view bytes) {
  const std::string empty = StoreExecutable("");
  return bytes.starts_with(std::string_view(empty).substr(0, empty.size() - 1));  // All but the length.
}

std::string StoreReport(const StoredReport& stored) {
  v1::StoredRankReport proto = EnvelopeOf(stored);
  ToProto(stored.report, *proto.mutable_report());
  return Store(1, v1::StoredFile::kRankReportFieldNumber, proto.SerializeAsString());
}

std::string StoreReportWithoutList(const StoredReport& stored) {
  v1::StoredRankReport proto = EnvelopeOf(stored);
  ToProtoWithDigest(stored.report, *proto.mutable_report());
  return Store(2, v1::StoredFile::kRankReportFieldNumber, proto.SerializeAsString());
}

std::string StoreCollectiveList(const ranks::Program& program) {
  return Store(2, v1::StoredFile::kCollectiveListFieldNumber, program.encoding());
}

Status LoadCollectiveList(std::string_view bytes, ReportReader& reader, CollectiveLists& lists) {
  GK_ASSIGN_OR_RETURN(const Pieces content, Load(bytes, v1::StoredFile::kCollectiveListFieldNumber));
  GK_ASSIGN_OR_RETURN(const std::shared_ptr<const ranks::Program> program,
                      reader.ReadProgram(content.back()));
  lists.emplace(program->digest(), program);
  return OkStatus();
}

StatusOr<StoredReport> LoadReport(std::string_view bytes, ReportReader& reader,
                                  const CollectiveLists& lists) {
  GK_ASSIGN_OR_RETURN(const Pieces content, Load(bytes, v1::StoredFile::kRankReportFieldNumber));
  v1::StoredRankReport proto;
  const std::optional<Pieces> pieces =
      ParseExcept({content.back()}, v1::StoredRankReport::kReportFieldNumber, proto);
  if (!pieces) return Damaged();
  const auto find_list = [&](const std::string& digest) {
    return lists.contains(digest) ? lists.at(digest) : nullptr;
  };
  GK_ASSIGN_OR_RETURN(ranks::Report report, reader.Read(*pieces, find_list));
  return StoredReport{proto.job(), proto.serial(), std::move(report), proto.caller()};
}

}  // namespace graphkiln
