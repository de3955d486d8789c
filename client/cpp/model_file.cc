#include "client/cpp/model_file.h"

#include <optional>

#include <absl/strings/ascii.h>

#include "core/base/files.h"
#include "core/formats/stored.h"
#include "core/formats/text.h"
#include "core/ir/load_stage.h"
#include "core/ops/standard_ops.h"

namespace graphkiln::client {
namespace {

namespace fs = std::filesystem;

std::optional<FileFormat> FormatByExtension(const fs::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  if (extension == ".onnx") return FileFormat::kOnnx;
  if (extension == ".ir" || extension == ".txt") return FileFormat::kText;
  if (extension == ".dat") return FileFormat::kStored;
  return std::nullopt;
}

StatusOr<Model> Read(const fs::path& path, LocalFunctions functions, DefaultInputs defaults) {
  GK_ASSIGN_OR_RETURN(const Bytes content, Bytes::MapFile(path));
  if (content.size() == 0) return Invalid("the file is empty");
  const std::optional<FileFormat> named = FormatByExtension(path);
  if (IsStoredFile(content.view()) || named == FileFormat::kStored) {
    GK_ASSIGN_OR_RETURN(Graph graph, LoadGraph(content.view(), StandardOps()));
    return Model{.graph = std::move(graph), .format = FileFormat::kStored, .bytes = content.size()};
  }
  if (named == FileFormat::kText) {
    GK_ASSIGN_OR_RETURN(Graph graph, ParseText(content.view(), StandardOps()));
    return Model{.graph = std::move(graph), .format = FileFormat::kText, .bytes = content.size()};
  }
  GK_ASSIGN_OR_RETURN(OnnxModel model, ReadOnnx(content, path, StandardOps(), functions, defaults));
  size_t bytes = content.size();
  for (const fs::path& file : ExternalFilesOf(model.envelope)) {
    std::error_code error;
    if (const size_t size = fs::file_size(file, error); !error) bytes += size;
  }
  return Model{std::move(model.graph), FileFormat::kOnnx,       std::move(model.envelope),
               model.inlined_calls,    model.weights_as_inputs, bytes};
}

std::vector<WrittenModel::Port> PortsFor(const Graph& graph, const std::vector<ValueId>& values) {
  std::vector<WrittenModel::Port> ports;
  for (const ValueId value : values) {
    const Type& type = graph.type(value);
    ports.push_back({std::string(graph.name(value)), AsDeclared({type.dtype, type.shape})});
  }
  return ports;
}

StatusOr<WrittenModel> Write(Model model, const fs::path& path, const OnnxWriteOptions& options) {
  const FileFormat format = OutputFormat(model, path);
  if (format == FileFormat::kOnnx) return WriteOnnx(model.graph, std::move(model.envelope), path, options);
  if (model.envelope) GK_RETURN_IF_ERROR(CheckGraphStandsAlone(model.envelope));
  GK_RETURN_IF_ERROR(FoldLoadStage(model.graph));
  GK_ASSIGN_OR_RETURN(const std::string content,
                      format == FileFormat::kText ? PrintText(model.graph) : StoreGraph(model.graph));
  GK_RETURN_IF_ERROR(WriteFile(path, content));
  const Region& main = model.graph.region(kMainRegion);
  return WrittenModel{PortsFor(model.graph, main.params), PortsFor(model.graph, main.results),
                      content.size()};
}

}  // namespace

StatusOr<Model> ReadModel(const fs::path& path, LocalFunctions functions, DefaultInputs defaults) {
  return AtFile(path, Read(path, functions, defaults));
}

FileFormat OutputFormat(const Model& model, const fs::path& path) {
  return FormatByExtension(path).value_or(model.format);
}

Status CheckOutputs(const Model& model, const fs::path& input, const fs::path& output, FileUses others) {
  const FileUse read_model{"the input", input};
  const FileUse written_model{"the output", output};
  const bool is_onnx = !output.empty() && OutputFormat(model, output) == FileFormat::kOnnx;
  const FileUse written_data{"the output's external data", is_onnx ? ExternalDataPath(output) : fs::path()};
  std::vector<FileUse> weights;
  if (model.envelope) {
    for (const fs::path& file : ExternalFilesOf(model.envelope))
      weights.push_back({"the file that holds the input's weights", file});
  }

  GK_RETURN_IF_ERROR(CheckOverwrites({weights, {written_model}}));
  if (!ReplacesModel(output, input)) GK_RETURN_IF_ERROR(CheckOverwrites({weights, {written_data}}));
  GK_RETURN_IF_ERROR(CheckOverwrites({{read_model}, {written_data}}));
  GK_RETURN_IF_ERROR(CheckOverwrites({others.reads, {written_model, written_data}}));
  others.reads.insert(others.reads.end(), {read_model, written_model, written_data});
  others.reads.insert(others.reads.end(), weights.begin(), weights.end());
  return CheckOverwrites(others);
}

StatusOr<WrittenModel> WriteModel(Model model, const fs::path& path, const OnnxWriteOptions& options) {
  return AtFile(path, Write(std::move(model), path, options));
}

}  // namespace graphkiln::client
