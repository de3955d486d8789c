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

StatusOr<Model> Read(const fs::path& path, LocalFunctions functions) {
  GK_ASSIGN_OR_RETURN(const Bytes content, Bytes::MapFile(path));
  if (content.size() == 0) return Invalid("the file is empty");
  const std::optional<FileFormat> named = FormatByExtension(path);
  if (IsStoredFile(content.view()) || named == FileFormat::kStored) {
    GK_ASSIGN_OR_RETURN(Graph graph, LoadGraph(content.view(), StandardOps()));
    return Model{std::move(graph), FileFormat::kStored};
  }
  if (named == FileFormat::kText) {
    GK_ASSIGN_OR_RETURN(Graph graph, ParseText(content.view(), StandardOps()));
    return Model{std::move(graph), FileFormat::kText};
  }
  GK_ASSIGN_OR_RETURN(OnnxModel model, ReadOnnx(content, path, StandardOps(), functions));
  return Model{std::move(model.graph), FileFormat::kOnnx, std::move(model.envelope), model.inlined_calls};
}

Status Write(Model model, const fs::path& path, const Progress& progress) {
  const FileFormat format = FormatByExtension(path).value_or(model.format);
  if (format == FileFormat::kOnnx) return WriteOnnx(model.graph, std::move(model.envelope), path, progress);
  if (model.envelope) GK_RETURN_IF_ERROR(CheckGraphStandsAlone(model.envelope));
  GK_RETURN_IF_ERROR(FoldLoadStage(model.graph));
  GK_ASSIGN_OR_RETURN(const std::string content,
                      format == FileFormat::kText ? PrintText(model.graph) : StoreGraph(model.graph));
  return WriteFile(path, content);
}

}  // namespace

StatusOr<Model> ReadModel(const fs::path& path, LocalFunctions functions) {
  return AtFile(path, Read(path, functions));
}

Status CheckOutputs(const Model& model, const fs::path& input, const fs::path& output, FileUses others) {
  const FileUse read_model{"the input", input};
  const FileUse written_model{"the output", output};
  const bool is_onnx =
      !output.empty() && FormatByExtension(output).value_or(model.format) == FileFormat::kOnnx;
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

Status WriteModel(Model model, const fs::path& path, const Progress& progress) {
  return AtFile(path, Write(std::move(model), path, progress));
}

}  // namespace graphkiln::client
