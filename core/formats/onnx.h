// ONNX files in and out. Weights are never copied into memory: they are views of the mapped files.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln {

namespace onnx {
struct Envelope;
}

// All of a file that the IR does not hold: metadata, functions, and fields that we do not know.
using OnnxEnvelope = std::shared_ptr<onnx::Envelope>;

struct OnnxModel {
  Graph graph;  // Verified.
  OnnxEnvelope envelope;
  uint32_t inlined_calls = 0;
};

enum class LocalFunctions : uint8_t { kKeep, kInline };

// `content` is the file at `path`, beside which external data is looked for.
StatusOr<OnnxModel> ReadOnnx(const Bytes& content, const std::filesystem::path& path,
                             const OpRegistry& registry, LocalFunctions functions = LocalFunctions::kKeep);

// How many of the graph's results are the model's outputs. Other parts of the file refer to the rest.
size_t OutputCount(const OnnxEnvelope& envelope);
// For a graph whose inputs have been given sizes, or whose first results are now `outputs`, if there are any.
// Their declarations then follow the graph.
void ChangeInterface(const OnnxEnvelope& envelope, const std::vector<std::string>& outputs);

// Fails if the model needs more than its graph to run, as with local functions or inputs that have defaults.
Status CheckGraphStandsAlone(const OnnxEnvelope& envelope);

// Told of the bytes of tensors as they are written.
using Progress = std::function<void(size_t written, size_t total)>;

// `graph` is the one that was read with `envelope`, or was compiled from it. The envelope is used up; null
// makes a new model. Load-stage values are computed as they are written. If the model had external data, or
// would pass 2 GB without, that goes to "<path>.data". A failure leaves earlier files as they were.
Status WriteOnnx(const Graph& graph, OnnxEnvelope envelope, const std::filesystem::path& path,
                 const Progress& progress = {});

}  // namespace graphkiln
