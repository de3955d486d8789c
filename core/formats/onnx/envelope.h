// A model's protobuf without its weights. Reading splits a file into the two, and writing joins them again.
#pragma once

#include <cstring>
#include <deque>
#include <filesystem>
#include <string>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "core/base/bytes.h"
#include "core/formats/messages.h"
#include "core/ir/graph.h"
#include "graphkiln/onnx/model.pb.h"

namespace graphkiln::onnx {

// From this IR version on, an initializer need not be an input, and one that is may be overridden.
inline constexpr int64_t kIrWithSeparateInitializers = 4;

// Stands in the IR for an initializer that is not a constant to us: a sparse one, or one that training
// updates.
inline constexpr std::string_view kStandInDomain = "graphkiln";
inline constexpr std::string_view kStandInOp = "Initializer";

// The bytes of one tensor.
struct Payload {
  Bytes bytes;
  ValueId computed;  // When set, the bytes are this load-stage value's.
  bool external = false;
};

struct Envelope {
  // Every raw_data in here holds an index into `payloads`, and so does every tensor that was external.
  ModelProto model;
  std::vector<Payload> payloads;
  std::vector<std::filesystem::path> external_files;
  std::filesystem::path path;

  // Each NodeProto by its origin, less one. They are taken out of their graphs, which the exporter fills
  // again.
  std::deque<std::string> nodes;
  // Names in value_info that are no value of their graph, as are those of values inside functions.
  absl::flat_hash_set<std::string> foreign_value_infos;
  // Some part outside the IR that the model cannot run without, or empty.
  std::string_view needed_to_run;
  bool has_new_interface = false;
  bool has_stale_sizes = false;  // An input's fixed size has changed, so no declared number can be trusted.

  // Gives what goes into raw_data.
  std::string AddPayload(Payload payload) {
    const size_t index = payloads.size();
    payloads.push_back(std::move(payload));
    return {reinterpret_cast<const char*>(&index), sizeof index};
  }

  static size_t PayloadIndex(std::string_view raw_data) {
    size_t index = 0;
    std::memcpy(&index, raw_data.data(), sizeof index);
    return index;
  }
};

template <typename Message, typename Predicate>
void KeepIf(google::protobuf::RepeatedPtrField<Message>& field, Predicate keep) {
  int kept = 0;
  for (int i = 0; i < field.size(); ++i) {
    if (keep(field[i])) field.SwapElements(kept++, i);
  }
  field.DeleteSubrange(kept, field.size() - kept);
}

StatusOr<Graph> Import(Envelope& envelope, const OpRegistry& registry);
// Makes the envelope's model say what `graph` does.
Status Export(const Graph& graph, Envelope& envelope, bool states_all_shapes);

}  // namespace graphkiln::onnx
