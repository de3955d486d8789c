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
    const Fill fill = tensor.weight ? tensor.weight->fill : Fill::kOther;
    Add(fill);
    Add(tensor.weight && fill == Fill::kOther ? int64_t{tensor.weight->id} : -1);
    Add(tensor.bytes.view());
  }
  void Add(const Dim& size) { Add(size.ToString()); }
  void Add(const Argument::Constant& constant) {
    Add(constant.kind);
    Add(constant.name);
  }
  void Add(const Argument& argument) {
    Add(argument.value.index());
    std::visit(
        Overloaded{[](Argument::None) {}, [](Argument::Input) {}, [&](const auto& value) { Add(value); }},
        argument.value);
  }

  std::string Take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

bool IsMergeable(const Graph& graph, NodeId id) {
  const auto is_updated = [&](ValueId output) { return output && IsUpdatedInPlace(graph, output); };
  return !HasEffects(graph.traits(id)) && std::ranges::none_of(graph.node(id).outputs, is_updated) &&
         std::ranges::none_of(graph.node(id).attributes, [](const Attribute& attribute) {
           return std::holds_alternative<OpaqueAttribute>(attribute.value) ||
                  std::holds_alternative<std::vector<RegionId>>(attribute.value);
         });
}

ValueList CanonicalInputs(const Graph& graph, NodeId id) {
  ValueList inputs = graph.node(id).inputs;
  if (Has(graph.traits(id), kCommutative) && inputs.size() == 2 && inputs[1].index() < inputs[0].index())
    std::swap(inputs[0], inputs[1]);
  return inputs;
}

std::string SignatureOf(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  Signature signature;
  signature.Add(node.op);
  signature.Add(node.stage);
  signature.Add(graph.traits(id));
  // One byte for each input and output tells the two lists apart, and which outputs were left out.
  for (const ValueId input : CanonicalInputs(graph, id)) {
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

// Within each region alone: runtimes infer shapes from the values of a region's own constants only.
void MergeConstants(Graph& graph, RegionId region, Rewriter& rewriter) {
  absl::flat_hash_map<std::string, ValueId> seen;
  for (const ValueId constant : graph.region(region).constants) {
    if (rewriter.IsWritten(constant) || IsUpdatedInPlace(graph, constant)) continue;
    Signature signature;
    signature.Add(*graph.constant(constant));
    const auto [first, is_new] = seen.try_emplace(signature.Take(), constant);
    if (is_new || graph.value(constant).is_result()) continue;
    graph.RedirectUses(constant, first->second);
    graph.EraseConstant(constant);
    rewriter.NoteChange();
  }
}

bool CanStandFor(const Graph& graph, const Node& earlier, const Node& node) {
  if (earlier.erased) return false;
  return node.inputs.empty() ? earlier.region == node.region : Encloses(graph, earlier.region, node.region);
}

// Remembers nodes, to find an earlier one that computes the same.
class TwinFinder {
 public:
  explicit TwinFinder(const Graph& graph) : graph_(graph), readers_(graph.value_capacity()) {}

  // "None" if there is no twin; the node is then remembered.
  NodeId FindOrAdd(NodeId id) {
    // Twins share their first input. So a value's first reader stays out of the table until a second comes,
    // which spares most nodes of a large graph a cache miss.
    if (const ValueList inputs = CanonicalInputs(graph_, id); !inputs.empty() && inputs[0]) {
      Readers& readers = readers_[inputs[0]];
      if (!std::exchange(readers.any, true)) {
        readers.waiting = id;
        return {};
      }
      if (const NodeId waiting = std::exchange(readers.waiting, {})) LookUp(waiting);
    }
    return LookUp(id);
  }

 private:
  struct Readers {
    bool any = false;
    NodeId waiting;
  };

  NodeId LookUp(NodeId id) {
    const std::string signature = SignatureOf(graph_, id);
    const auto [entry, is_new] = table_.try_emplace(std::hash<std::string>()(signature), id);
    if (is_new) return {};
    const Node& earlier = graph_.node(entry->second);
    if (CanStandFor(graph_, earlier, graph_.node(id)) && SignatureOf(graph_, entry->second) == signature)
      return entry->second;
    entry->second = id;
    return {};
  }

  const Graph& graph_;
  SideTable<ValueId, Readers> readers_;
  // By a hash that is the same in every process. A collision costs a merge, and no more.
  absl::flat_hash_map<size_t, NodeId> table_;
};

}  // namespace

StatusOr<bool> MergeCommonSubexpressions(Graph& graph, PassContext& context) {
  Rewriter rewriter(graph, context);
  for (const RegionId region : AllRegions(graph)) MergeConstants(graph, region, rewriter);
  TwinFinder twins(graph);
  rewriter.Sweep([&](NodeId id) {
    const NodeId twin = IsMergeable(graph, id) ? twins.FindOrAdd(id) : NodeId();
    if (twin) rewriter.Replace(id, ValueList(graph.node(twin).outputs));
  });
  return rewriter.changed();
}

}  // namespace graphkiln
