// Changes to what a model takes and gives, made before it is compiled.
#pragma once

#include <string>
#include <vector>

#include "client/cpp/compile.h"
#include "client/cpp/model_file.h"

namespace graphkiln::client {

inline bool ChangesInterface(const FileOptions& options) {
  return !options.input_shapes.empty() || !options.inputs.empty() || !options.outputs.empty();
}

// Applies the options' cuts and input shapes. Gives its warnings.
StatusOr<std::vector<std::string>> ApplyInterface(const FileOptions& options, Model& model);

}  // namespace graphkiln::client
