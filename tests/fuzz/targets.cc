#include "tests/fuzz/targets.h"

#include <deque>

#include <absl/strings/str_split.h>

#include "client/cpp/compile.h"
#include "client/cpp/model_file.h"
#include "core/base/digest.h"
#include "core/base/files.h"
#include "core/formats/buffer_table.h"
#include "core/formats/dot.h"
#include "core/formats/execution_order.h"
#include "core/formats/rank_reports.h"
#include "core/formats/stored.h"
#include "core/formats/text.h"
#include "core/formats/wire.h"
#include "core/ops/standard_ops.h"
#include "core/ranks/difference.h"
#include "core/ranks/verdict.h"
#include "server/compilation.h"
#include "server/compile_request.h"
#include "server/parts/cache_entry.h"
#include "tests/support/temp_dir.h"

namespace graphkiln::fuzz {
namespace {

constexpr size_t kMostNodes = 10'000;

// What graphkiln wrote itself must be good.
Status MustHold(const Status& status) { return status.ok() ? status : Internal("{}", Message(status)); }

// The service's own steps, but a kernel's source stands for its library.
class WithoutToolchain : public client::Backend {
 public:
  StatusOr<std::string> Compile(const std::string& bytes) override {
    GK_ASSIGN_OR_RETURN(const ReceivedRequest request, ReceiveRequest(bytes, kMostNodes));
    GK_ASSIGN_OR_RETURN(const CompileSettings settings, ReadOptions(request.fields));
    GK_ASSIGN_OR_RETURN(Graph graph, DecodeGraph(request.graph, StandardOps()));
    const CompileHelp help = {.note_planning = [](auto) {},
                              .compile_sources =
                                  [](const auto& sources, auto&&...) {
                                    return std::vector<StatusOr<std::string>>(sources.begin(), sources.end());
                                  }};
    GK_ASSIGN_OR_RETURN(const Compilation compilation, graphkiln::Compile(std::move(graph), settings, help));
    FormatExecutionOrder(compilation.graph, compilation.plan);
    std::string response;
    AppendField(response, v1::CompileResponse::kResultFieldNumber, EncodeResult(compilation));
    return response;
  }
};

Status CompileAsFile(std::string_view bytes, const std::string& extension) {
  static const TempDir kFolder;
  const std::filesystem::path input = kFolder / ("in" + extension);
  const std::filesystem::path output = kFolder / ("out" + extension);
  GK_RETURN_IF_ERROR(MustHold(WriteFile(input, bytes)));
  v1::CompileRequest settings;
  settings.mutable_options()->set_kernel_target("x86-64");
  settings.mutable_options()->set_streams(bytes.size() % 2 + 1);
  WithoutToolchain backend;
  GK_RETURN_IF_ERROR(client::CompileFile(backend, input, output, settings).status());
  return MustHold(client::ReadModel(output).status());
}

Status JudgeReports(std::string_view bytes) {
  const std::string start = StoreRequest("").substr(0, 11);  // The field `magic`.
  ReportReader reader;
  std::deque<ranks::Report> kept;
  std::vector<const ranks::Report*> reports;
  for (const absl::string_view rest : absl::StrSplit(std::string(bytes), start, absl::SkipEmpty())) {
    GK_ASSIGN_OR_RETURN(StoredReport stored, LoadReport(start + std::string(rest), reader));
    GK_RETURN_IF_ERROR(MustHold(LoadReport(StoreReport(stored), reader).status()));
    if (kept.empty() || kept[0].world_size == stored.report.world_size)
      reports.push_back(&kept.emplace_back(std::move(stored.report)));
  }
  if (reports.empty()) return Invalid("there is no report");
  const ranks::Lineup lineup(reports);
  ranks::Judge(lineup);
  const auto& first = lineup.members().front();
  const auto& last = lineup.members().back();
  Describe(lineup, FindFirstDifference(lineup, first, last), {first.rank, last.rank});
  return OkStatus();
}

}  // namespace

Status Onnx(std::string_view bytes) { return CompileAsFile(bytes, ".onnx"); }

Status Text(std::string_view bytes) {
  GK_ASSIGN_OR_RETURN(const Graph graph, ParseText(bytes, StandardOps()));
  const std::string printed = PrintText(graph);
  const StatusOr<Graph> again = ParseText(printed, StandardOps());
  GK_RETURN_IF_ERROR(MustHold(again.status()));
  if (PrintText(*again) != printed) return Internal("it prints otherwise the second time:\n{}", printed);
  GK_ASSIGN_OR_RETURN(const Drawable drawable, AsSubmitted(graph));
  ToDot(drawable);
  return CompileAsFile(bytes, ".ir");
}

Status Request(std::string_view bytes) {
  WithoutToolchain backend;
  return client::SendRequest(backend, std::string(bytes)).status();
}

Status CacheEntry(std::string_view bytes) {
  const std::string name = "entry";
  DecodeCacheEntry(name, bytes);  // As a whole file, and then as the body behind a right checksum.
  const std::optional<CachedResult> result =
      DecodeCacheEntry(name, "graphkiln cache entry 1\n" + Digest(name + Digest(bytes)) + std::string(bytes));
  if (!result) return Invalid("the entry is damaged");
  const std::optional<CachedResult> again = DecodeCacheEntry(name, EncodeCacheEntry(name, *result));
  const bool is_same = again && again->result == result->result && *again->order == *result->order &&
                       again->warnings == result->warnings && again->steps == result->steps;
  return is_same ? OkStatus() : Internal("the entry changed on being stored again");
}

Status Record(std::string_view bytes) {
  if (const StatusOr<Graph> graph = LoadGraph(bytes, StandardOps()); graph.ok()) {
    GK_ASSIGN_OR_RETURN(const std::string stored, StoreGraph(*graph));
    return MustHold(LoadGraph(stored, StandardOps()).status());
  }
  return LoadRequest(bytes).ok() ? OkStatus() : JudgeReports(bytes);
}

Status Csv(std::string_view bytes) {
  GK_ASSIGN_OR_RETURN(const BufferTable table, ParseBufferTable(bytes));
  const std::vector<packing::Buffer>& buffers = table.buffers;
  const std::vector<int64_t> offsets = packing::Pack(buffers, {.effort = 20'000}).offsets;
  for (size_t i = 0; i < buffers.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const packing::Buffer& a = buffers[i];
      const packing::Buffer& b = buffers[j];
      if (std::max(a.lower, b.lower) < std::min(a.upper, b.upper) &&
          std::max(offsets[i], offsets[j]) < std::min(offsets[i] + a.size, offsets[j] + b.size))
        return Internal("rows {} and {} overlap", j, i);
    }
  }
  FormatBufferTable(table, offsets);
  return OkStatus();
}

}  // namespace graphkiln::fuzz
