// A graph in a file, in any of the three formats. Every error names the file.
#pragma once

#include <filesystem>

#include "core/base/file_uses.h"
#include "core/formats/onnx.h"

namespace graphkiln::client {

enum class FileFormat : uint8_t { kOnnx, kText, kStored };

struct Model {
  Graph graph;
  FileFormat format = FileFormat::kOnnx;
  OnnxEnvelope envelope;  // Set if it came from ONNX.
  uint32_t inlined_calls = 0;
  uint32_t weights_as_inputs = 0;
  size_t bytes = 0;  // Of the files that it was read from.
};

// A stored graph is known by its content, and text by the extension .ir or .txt. The rest is ONNX.
StatusOr<Model> ReadModel(const std::filesystem::path& path, LocalFunctions functions = LocalFunctions::kKeep,
                          DefaultInputs defaults = DefaultInputs::kKeep);

// As the extension says (.onnx, .ir, .txt, .dat), or else as the model came.
FileFormat OutputFormat(const Model& model, const std::filesystem::path& path);

// Fails if `output`, its external data or a file of `others` would overwrite the model that was read from
// `input`, its external data or one another. Only `output`, which may be empty, can take the input's place.
Status CheckOutputs(const Model& model, const std::filesystem::path& input,
                    const std::filesystem::path& output, FileUses others);

// Load-stage nodes become constants. The path holds the whole earlier model until it holds the whole new one.
StatusOr<WrittenModel> WriteModel(Model model, const std::filesystem::path& path,
                                  const OnnxWriteOptions& options = {});

}  // namespace graphkiln::client
