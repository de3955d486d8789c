// A graph in a file, in any of the three formats. Every error names the file.
#pragma once

#include <filesystem>

#include "core/formats/onnx.h"

namespace graphkiln::client {

enum class FileFormat : uint8_t { kOnnx, kText, kStored };

struct Model {
  Graph graph;
  FileFormat format = FileFormat::kOnnx;
  OnnxEnvelope envelope;  // Set if it came from ONNX.
  uint32_t inlined_calls = 0;
};

// A stored graph is known by its content, and text by the extension .ir or .txt. The rest is ONNX.
StatusOr<Model> ReadModel(const std::filesystem::path& path,
                          LocalFunctions functions = LocalFunctions::kKeep);

// As the extension says (.onnx, .ir, .txt, .dat), or else as the model came. Load-stage nodes become
// constants. A failure leaves an earlier file as it was.
Status WriteModel(Model model, const std::filesystem::path& path, const Progress& progress = {});

}  // namespace graphkiln::client
