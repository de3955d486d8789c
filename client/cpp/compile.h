// Compiling, as a program that links the client library sees it.
//
//   client::Connection server("127.0.0.1:7447");
//   StatusOr<client::Report> report = client::CompileFile(server, "model.onnx", "optimised.onnx");
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "client/cpp/backend.h"
#include "core/base/file_uses.h"
#include "core/formats/onnx.h"
#include "core/plan/plan.h"
#include "graphkiln/v1/compiler.pb.h"

namespace graphkiln::client {

struct Report {
  v1::CompileResponse response;  // Without the graph, and with only the summary of the plan.
  size_t request_bytes = 0;
  size_t steps = 0;

  // Of a compile from a file.
  size_t input_bytes = 0;
  uint32_t weights_as_inputs = 0;  // Those that `fold_inputs` would have made constants.
  std::optional<WrittenModel> written;
};

struct Compiled {
  // With its weights back in place. LoadStage computes the values of its load-stage nodes.
  Graph graph;
  Plan plan;
  Report report;
};

// `settings` is a request without a graph. `graph` is verified. Its weights stay in this process.
StatusOr<Compiled> CompileGraph(Backend& backend, Graph graph, const v1::CompileRequest& settings = {});

struct FileOptions {
  std::vector<std::string> input_shapes;  // As --input-shape takes them.
  std::vector<std::string> outputs;       // Values to give in place of the model's outputs.
  Progress progress;
  std::function<void(const Compiled&)> observer;  // Sees the result before it is written.
  FileUses other_files;  // The caller's own. Nothing is compiled if one file would overwrite another.

  std::vector<std::string> inputs;  // Values to take in place of what they are computed from.
  bool fold_inputs = false;         // Initializers that are listed as inputs become constants.
  bool fp16 = false;
  std::vector<std::string> keep_fp32;  // With fp16: ops, nodes and values whose nodes are not converted.

  // These three are for an ONNX output.
  WeightStorage weights = WeightStorage::kAsRead;
  bool value_info = true;  // Whether a pipeline with every pass declares each inferred shape.
  // Decides whether the output is replaced. `original` has the input shapes and cuts above, and no other
  // change.
  std::function<Status(const std::filesystem::path& original, const std::filesystem::path& optimised)> check;
};

// Reads a model, and compiles it as CompileFile does.
StatusOr<Compiled> CompileModel(Backend& backend, const std::filesystem::path& input,
                                v1::CompileRequest settings = {}, const FileOptions& options = {});

// File to file. The request's name defaults to the input's, without its extension.
StatusOr<Report> CompileFile(Backend& backend, const std::filesystem::path& input,
                             const std::filesystem::path& output, v1::CompileRequest settings = {},
                             const FileOptions& options = {});

// Sends a serialised request, and checks the answer. Its weights remain references. With a kernel target, it
// asks for an executable.
StatusOr<Compiled> SendRequest(Backend& backend, const std::string& request);

}  // namespace graphkiln::client
