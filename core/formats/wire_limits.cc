// Measures a serialised graph without building anything, since a part of two bytes takes a hundred once read.
#include "core/formats/wire.h"
#include "core/ir/verifier.h"
#include "graphkiln/v1/graph.pb.h"

namespace graphkiln {
namespace {

class Census {
 public:
  explicit Census(size_t max_nodes) : max_nodes_(max_nodes) {}

  Status OfGraph(std::string_view graph) {
    return Visit(graph, [&](const Field& field) {
      GK_RETURN_IF_ERROR(CountPart());
      return field.number == v1::Graph::kMainFieldNumber ? OfRegion(field.content, 0) : OkStatus();
    });
  }

 private:
  // Damage ends the visit. It is for the reader to name.
  static Status Visit(std::string_view message, const auto& visit) {
    while (!message.empty()) {
      const StatusOr<Field> field = TakeField(message);
      if (!field.ok()) break;
      if (field->has_length) GK_RETURN_IF_ERROR(visit(*field));
    }
    return OkStatus();
  }

  Status OfRegion(std::string_view region, int depth) {
    GK_RETURN_IF_ERROR(VerifyDepth(depth));
    return Visit(region, [&](const Field& field) {
      return field.number == v1::Region::kNodesFieldNumber ? OfNode(field.content, depth) : CountPart();
    });
  }

  Status OfNode(std::string_view node, int depth) {
    if (++nodes_ > max_nodes_) return OverLimit(fmt::format("{} nodes", max_nodes_));
    return Visit(node, [&](const Field& field) {
      switch (field.number) {
        case v1::Node::kInputsFieldNumber:
        case v1::Node::kOutputsFieldNumber: return CountPart();
        case v1::Node::kAttributesFieldNumber: return OfAttribute(field.content, depth);
        default: return OkStatus();
      }
    });
  }

  Status OfAttribute(std::string_view attribute, int depth) {
    GK_RETURN_IF_ERROR(CountPart());
    return Visit(attribute, [&](const Field& field) {
      if (field.number == v1::Attribute::kStringsFieldNumber)
        return Visit(field.content, [&](const Field&) { return CountPart(); });
      if (field.number != v1::Attribute::kRegionsFieldNumber) return OkStatus();
      GK_RETURN_IF_ERROR(CountPart());
      return OfRegion(field.content, depth + 1);
    });
  }

  Status CountPart() {
    if (++parts_ <= max_nodes_ * kPartsPerNode) return OkStatus();
    return OverLimit(fmt::format("{} inputs, outputs, constants and attributes", max_nodes_ * kPartsPerNode));
  }

  static Status OverLimit(std::string_view limit) {
    return absl::ResourceExhaustedError(fmt::format("the graph is over the limit of {}", limit));
  }

  const size_t max_nodes_;
  size_t nodes_ = 0;
  size_t parts_ = 0;
};

}  // namespace

Status CheckGraphSize(const Pieces& bytes, size_t max_nodes) {
  size_t size = 0;
  for (const std::string_view piece : bytes) size += piece.size();
  if (size / 2 <= max_nodes) return OkStatus();  // No field is shorter.
  Census census(max_nodes);
  for (const std::string_view piece : bytes) GK_RETURN_IF_ERROR(census.OfGraph(piece));
  return OkStatus();
}

}  // namespace graphkiln
