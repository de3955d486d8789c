// Tensors whose bytes are in files beside the model.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "graphkiln/onnx/model.pb.h"

namespace graphkiln::onnx {

// Maps each file once, and none outside the model's folder.
class ExternalFiles {
 public:
  explicit ExternalFiles(std::filesystem::path model) : model_(std::move(model)) {}

  StatusOr<Bytes> Find(const TensorProto& tensor);
  const std::vector<std::filesystem::path>& paths() const { return paths_; }

 private:
  StatusOr<Bytes> Map(const std::string& location);

  std::filesystem::path model_;
  std::map<std::string, Bytes> by_location_;
  std::vector<std::filesystem::path> paths_;
};

// Keeps the entries that do not describe the earlier place.
void SetExternalPlace(TensorProto& tensor, const std::string& location, size_t offset, size_t length);

}  // namespace graphkiln::onnx
