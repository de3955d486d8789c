// What the C++ tests share.
#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "core/base/bytes.h"
#include "core/formats/text.h"
#include "core/ops/standard_ops.h"
#include "tests/support/temp_dir.h"

namespace graphkiln {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

constexpr size_t kRoomy = 1'000'000;  // A limit in bytes that no test reaches.

inline std::filesystem::path SourcePath(std::string_view relative) {
  return std::filesystem::path(GRAPHKILN_SOURCE_DIR) / relative;
}

// An error fails the test at once.
template <typename T>
T Unwrap(StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

// Empty for success.
inline std::string ErrorOf(const Status& status) { return std::string(Message(status)); }
template <typename T>
std::string ErrorOf(const StatusOr<T>& result) {
  return ErrorOf(result.status());
}

inline Graph GraphOf(std::string_view text) { return Unwrap(ParseText(text, StandardOps())); }
inline std::string Refusal(std::string_view text) { return ErrorOf(ParseText(text, StandardOps())); }

inline std::string ContentOf(const std::filesystem::path& path) {
  return std::string(Unwrap(Bytes::MapFile(path)).view());
}

// Each node by its first output.
inline std::vector<std::string> NamesOf(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<std::string> names;
  names.reserve(nodes.size());
  for (const NodeId node : nodes) names.emplace_back(graph.name(graph.node(node).outputs[0]));
  return names;
}

}  // namespace graphkiln
