// Merges equal constants, and pure nodes that apply the same op to the same inputs.
#include <algorithm>
#include <type_traits>

#include "core/passes/pass.h"
#include "core/passes/rewriter.h"

namespace graphkiln {
namespace {

// Bytes that are equal exactly when two things compute the same. Floats count by their bits.
class Signature {
 public:
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  void Add(const T& item) {
    bytes_.append(reinterpret_cast<const char*>(&item), sizeof item);
  }
  void Add(std::string_view text) {
    Add(text.size());
    bytes_ += text;
  }
  void Add(const std::string& text) { Add(std::string_view(text)); }
  template <typename T>
  void Add(const std::vector<T>& items) {
    Add(items.size());
    for (const T& item : items) Add(item);
  }
  void Add(const Tensor& tensor) {
    Add(tensor.dtype);
    Add(tensor.shape);
    Add(tensor.weight ? int64_t{tensor.weight->id} : -1);
    Add(tensor.bytes.view());
  }

  std::string Take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

bool IsMergeable(const Graph& graph, NodeId id) {
  return !HasEffects(graph.traits(id)) &&
         std::ranges::none_of(graph.node(id).attributes, [](const Attribute& attribute) {
           return std::holds_alternative<OpaqueAttribute>(attribute.value) ||
                  std::holds_alternative<std::vector<RegionId>>(attribute.value);
         });
}

std::string SignatureOf(const Node& node) {
  Signature signature;
  signature.Add(node.op);
  signature.Add(node.stage);
  // One byte for each input and output tells the two lists apart, and which outputs were left out.
  for (const ValueId input : node.inputs) {
    signature.Add('i');
    signature.Add(input);
  }
  for (const ValueId output : node.outputs) signature.Add(output ? 'o' : '_');
  for (const Attribute& attribute : node.attributes) {
    signature.Add('a');
    signature.Add(attribute.name);
    signature.Add(attribute.value.index());
    std::visit([&](const auto& value) { signature.Add(value); }, attribute.value);
  }
  return signature.Take();
}

bool Encloses(const Graph& graph, RegionId outer, RegionId inner) {
  while (inner && inner != outer) inner = graph.parent(inner);
  return inner == outer;
}

void MergeConstants(Graph& graph, Rewriter& rewriter) {
  absl::flat_hash_map<std::string, ValueId> seen;
  for (const RegionId region : AllRegions(graph)) {
    for (const ValueId constant : graph.region(region).constants) {
      if (rewriter.IsWritten(constant)) continue;
      Signature signature;
      signature.Add(*graph.constant(constant));
      ValueId& first = seen[signature.Take()];
      if (!first || !Encloses(graph, graph.value(first).region, region)) {
        first = constant;
      } else if (!graph.value(constant).is_result()) {
        graph.RedirectUses(constant, first);
        graph.EraseConstant(constant);
        rewriter.NoteChange();
      }
    }
  }
}

}  // namespace

StatusOr<bool> MergeCommonSubexpressions(Graph& graph, PassContext& /*context*/) {
  Rewriter rewriter(graph);
  MergeConstants(graph, rewriter);

  absl::flat_hash_map<std::string, NodeId> seen;
  seen.reserve(graph.region(kMainRegion).nodes.size());
  rewriter.Sweep([&](NodeId node) {
    if (!IsMergeable(graph, node)) return;
    NodeId& first = seen[SignatureOf(graph.node(node))];
    if (!first || graph.node(first).erased ||
        !Encloses(graph, graph.node(first).region, graph.node(node).region)) {
      first = node;
    } else {
      rewriter.Replace(node, ValueList(graph.node(first).outputs));
    }
  });
  return rewriter.changed();
}

}  // namespace graphkiln
