// The IR: nodes, values and regions in flat arrays behind typed ids.
//
// A graph can be built in any order, even with a cycle. SortNodes and Verify then make it one that passes
// and writers accept. References to its parts stay valid as it grows, and ids are never reused.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>

#include "core/base/ids.h"
#include "core/ir/attribute.h"
#include "core/ir/names.h"
#include "core/ir/op_registry.h"

namespace graphkiln {

using NodeId = Id<struct NodeTag>;
using ValueId = Id<struct ValueTag>;
using OpId = Id<struct OpTag>;
using TypeId = Id<struct TypeTag>;
using TensorId = Id<struct TensorTag>;
using UseId = Id<struct UseTag>;

// "None" among a node's inputs or outputs is an optional one that was left out.
using ValueList = absl::InlinedVector<ValueId, 4>;

// Version by domain.
using Opsets = std::map<std::string, int64_t, std::less<>>;

inline constexpr RegionId kMainRegion{0};
inline constexpr int kMaxRegionDepth = 24;
// What ONNX ops mean in a graph that names no opset.
inline constexpr int64_t kDefaultOnnxOpset = 17;

struct Op {
  std::string domain;
  std::string name;
  int64_t version = 0;
  const OpDef* def = nullptr;  // Null if the registry lacks the op.

  bool IsOnnx(std::string_view onnx_name) const {
    return def != nullptr && name == onnx_name && domain == kOnnxDomain;
  }
  std::string qualified_name() const { return domain.empty() ? name : domain + "::" + name; }
};

enum class Stage : uint8_t {
  kRun,
  kLoad,  // Depends on constants alone. The client computes it once, from the weights that it holds.
};

struct Node {
  OpId op;
  ValueList inputs;
  ValueList outputs;
  Attributes attributes;
  Name name;
  Name scope;                // Where in the model it came from, such as "encoder.layer.3".
  Name source;               // The line of code that it came from, such as "model.py:42".
  uint32_t origin = 0;       // The client's tag for it, or 0. With it the client finds what never travelled.
  Traits stated_traits = 0;  // The caller's word, which counts only for an op that the registry lacks.
  Stage stage = Stage::kRun;

  // Kept by the graph.
  bool erased = false;
  RegionId region;
  UseId first_use;  // Input i is use first_use + i.

  ValueId input(size_t position) const { return position < inputs.size() ? inputs[position] : ValueId(); }
};

// Defined in one of three ways: as a parameter of its region, by a node, or as a constant.
struct Value {
  Name name;
  TypeId type;
  RegionId region;
  NodeId producer;
  uint32_t position = 0;  // Among the producer's outputs.
  TensorId constant;
  UseId first_use;
  uint32_t use_count = 0;     // As an input of nodes.
  uint32_t result_count = 0;  // As a result of regions.
  bool is_param = false;

  // Its name is then part of an interface.
  bool is_result() const { return result_count > 0; }
  bool is_used() const { return use_count > 0 || is_result(); }
};

// The whole graph, or a body of a node such as If or Loop. A body may read the values around it.
struct Region {
  Name name;
  NodeId owner;
  std::vector<ValueId> params;
  std::vector<ValueId> results;
  // Until the next Reorder, these two may hold what has been erased.
  std::vector<ValueId> constants;
  std::vector<NodeId> nodes;
  bool lists_erased_nodes = false;
};

class Graph {
 public:
  // `registry` outlives the graph.
  explicit Graph(const OpRegistry& registry, Opsets opsets = {});
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  const OpRegistry& registry() const { return *registry_; }
  const Opsets& opsets() const { return opsets_; }
  int64_t opset(std::string_view domain) const;

  NamePool& names() { return names_; }
  const NamePool& names() const { return names_; }
  std::string_view text(Name name) const { return names_.text(name); }

  const Node& node(NodeId id) const { return nodes_[id]; }
  const Value& value(ValueId id) const { return values_[id]; }
  const Region& region(RegionId id) const { return regions_[id]; }
  const Op& op(NodeId id) const { return ops_[nodes_[id].op]; }
  const Op& op(OpId id) const { return ops_[id]; }
  const Type& type(ValueId id) const { return types_[values_[id].type]; }
  std::string_view name(ValueId id) const { return text(values_[id].name); }
  // Null unless the value is a constant.
  const Tensor* constant(ValueId id) const;
  Traits traits(NodeId id) const;
  // "None" for the main region.
  RegionId parent(RegionId id) const;

  // False if the graph never had a region but the main one; a node with traits that its caller stated.
  bool has_bodies() const { return regions_.size() > 1; }
  bool has_stated_traits() const { return has_stated_traits_; }

  // Upper bounds on ids, for sizing side tables.
  size_t node_capacity() const { return nodes_.size(); }
  size_t value_capacity() const { return values_.size(); }
  size_t op_capacity() const { return ops_.size(); }

  // Whether the size is at least 1 in each run that succeeds. Inference notes those on which an op would
  // fail.
  bool IsPositive(const Dim& size) const;
  void NotePositive(const Dim& size);

  // For cost models: the size when each symbol has its hint. A symbol without one, or an unknown, is 64.
  double Estimate(const Dim& size) const;
  void SetSizeHints(Bounds hints) { size_hints_ = std::move(hints); }

  // Calls visit(user, input position) for each use. `visit` must not change the graph.
  template <typename Visitor>
  void ForEachUse(ValueId id, Visitor visit) const {
    for (UseId use = values_[id].first_use; use; use = uses_[use].next) {
      visit(uses_[use].user, size_t{use.index() - nodes_[uses_[use].user].first_use.index()});
    }
  }

  // Every node of the domain takes the meaning that its op has in that version.
  void SetOpset(std::string_view domain, int64_t version);
  OpId InternOp(std::string_view domain, std::string_view name);
  TypeId InternType(const Type& type);

  // A region gets its owner when a node that has it in an attribute is added.
  RegionId AddRegion();
  void SetName(RegionId region, Name name) { regions_[region].name = name; }
  // Of unknown type, and undefined until it is made a parameter, a constant or a node's output.
  ValueId AddValue(Name name);
  void AddParam(RegionId region, ValueId value);
  // Leaves them undefined.
  void ClearParams(RegionId region);
  void AddResult(RegionId region, ValueId value);
  void ClearResults(RegionId region);
  void AddConstant(RegionId region, ValueId value, Tensor tensor);
  NodeId AddNode(RegionId region, Node node);

  void SetType(ValueId value, TypeId type) { values_[value].type = type; }
  void SetType(ValueId value, const Type& type) { SetType(value, InternType(type)); }
  void SetName(ValueId value, Name name) { values_[value].name = name; }
  void SetName(NodeId node, Name name) { nodes_[node].name = name; }
  // Its name, and all that says where it came from.
  void CopyLabels(const Node& from, NodeId to);
  void SetStage(NodeId node, Stage stage) { nodes_[node].stage = stage; }
  void SetOp(NodeId node, OpId op) { nodes_[node].op = op; }
  void SetInputs(NodeId node, ValueList inputs);
  // Adds or replaces. Not for regions.
  void SetAttribute(NodeId node, std::string_view name, AttributeValue value);
  void SetAttribute(NodeId node, size_t position, AttributeValue value) {
    nodes_[node].attributes[position].value = std::move(value);
  }
  void RemoveAttribute(NodeId node, std::string_view name);
  // Swaps a constant's tensor for another of its type.
  void SetTensor(ValueId value, Tensor tensor) { tensors_[values_[value].constant] = std::move(tensor); }

  // Every node that read `from` reads `to`. Regions' results stay as they are.
  void RedirectUses(ValueId from, ValueId to);
  // The node that defined `from` defines `to`, which was undefined, and `from`'s readers follow.
  void MoveDefinition(ValueId from, ValueId to);
  // Moves the nodes and constants of a body that lists nothing erased to the end of the region around it.
  void HoistContents(RegionId body);
  // Takes its regions along, and leaves its outputs undefined.
  void EraseNode(NodeId id);
  void EraseConstant(ValueId id);
  // `nodes` is every node that the region still has, in a new order.
  void Reorder(RegionId region, std::vector<NodeId> nodes);

 private:
  // One input of one node, linked to the other uses of the same value.
  struct Use {
    NodeId user;
    UseId previous;
    UseId next;
  };

  void Define(NodeId node, size_t position, ValueId value);
  void Link(UseId use, ValueId value);
  void LinkInputs(NodeId id);
  void UnlinkInputs(NodeId id);

  const OpRegistry* registry_;
  Opsets opsets_;
  bool has_stated_traits_ = false;
  absl::flat_hash_set<std::string> positive_factors_;
  Bounds size_hints_;
  NamePool names_;
  Arena<NodeId, Node> nodes_;
  Arena<ValueId, Value> values_;
  Arena<RegionId, Region> regions_;
  Arena<UseId, Use> uses_;
  Arena<TensorId, Tensor> tensors_;
  Arena<OpId, Op> ops_;
  Arena<TypeId, Type> types_;
  absl::flat_hash_map<std::pair<std::string_view, std::string_view>, OpId> op_index_;
  absl::flat_hash_map<Type, TypeId> type_index_;
};

// The node's regions, in the order of its attributes.
std::vector<RegionId> RegionsOf(const Node& node);

// For messages: `Conv node "conv1"`, or `Conv node that gives "y"` if it has no name.
std::string Describe(const Graph& graph, NodeId id);
std::string DescribeNode(std::string_view op, std::string_view name);

}  // namespace graphkiln
