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
  uint32_t weights_as_inputs = 0;  // Initializers that a caller may still override.
};

enum class LocalFunctions : uint8_t { kKeep, kInline };
// What becomes of an initializer that is listed as an input too.
enum class DefaultInputs : uint8_t { kKeep, kMakeConstant };

// `content` is the file at `path`, beside which external data is looked for.
StatusOr<OnnxModel> ReadOnnx(const Bytes& content, const std::filesystem::path& path,
                             const OpRegistry& registry, LocalFunctions functions = LocalFunctions::kKeep,
                             DefaultInputs defaults = DefaultInputs::kKeep);

// How many of the graph's results are the model's outputs. Other parts of the file refer to the rest.
size_t OutputCount(const OnnxEnvelope& envelope);

struct InterfaceChange {
  std::vector<std::string> outputs;  // The graph's first results, if they are new.
  bool has_new_inputs = false;
  bool changes_fixed_sizes = false;
};
// For a graph whose inputs have been given sizes, or which has been cut. The declarations then follow it.
void ChangeInterface(const OnnxEnvelope& envelope, const Graph& graph, const InterfaceChange& change);

// Fails if the model needs more than its graph to run, as with local functions or inputs that have defaults.
Status CheckGraphStandsAlone(const OnnxEnvelope& envelope);

// The files that hold the model's external data.
const std::vector<std::filesystem::path>& ExternalFilesOf(const OnnxEnvelope& envelope);
// Where WriteOnnx puts it: "<model>.data".
std::filesystem::path ExternalDataPath(std::filesystem::path model);
// Whether `input` leads to the new model once `output` is written. If `output` is only a link to it, the link
// is replaced, and the input still needs its data.
bool ReplacesModel(const std::filesystem::path& output, const std::filesystem::path& input);

// Told of the bytes of tensors as they are written.
using Progress = std::function<void(size_t written, size_t total)>;

// Looks at a whole model under a name that lasts as long as the call.
using DraftVisitor = std::function<Status(const std::filesystem::path& draft)>;

enum class WeightStorage : uint8_t {
  kAsRead,  // External if the model had external data, or would pass 2 GB without.
  kExternal,
  kInline,
};

struct OnnxWriteOptions {
  WeightStorage weights = WeightStorage::kAsRead;
  bool states_all_shapes = false;  // In value_info.
  Progress progress;
  DraftVisitor approve;  // If it fails, the model does not take the path.
};

struct WrittenModel {
  struct Port {
    std::string name;
    Type type;
  };
  std::vector<Port> inputs;  // Without those that have defaults.
  std::vector<Port> outputs;
  size_t bytes = 0;  // With its external data.
};

// `graph` is the one that was read with `envelope`, or was compiled from it. The envelope is used up; null
// makes a new model. Load-stage values are computed as they are written. External data goes to
// ExternalDataPath(path). Whenever this fails or is killed, `path` holds the whole earlier model or the whole
// new one.
StatusOr<WrittenModel> WriteOnnx(const Graph& graph, OnnxEnvelope envelope, const std::filesystem::path& path,
                                 const OnnxWriteOptions& options = {});

// Writes the model beside `path` for `visit` alone, and leaves nothing.
Status WithOnnxDraft(const Graph& graph, OnnxEnvelope envelope, const std::filesystem::path& path,
                     const DraftVisitor& visit);

}  // namespace graphkiln
