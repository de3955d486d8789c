// One walk over the main region, in which a pass adds primitives where it stands. Unlike Builder's nodes,
// they come before others, may take over a node's outputs, and say which of the caller's nodes they came
// from.
#pragma once

#include "core/kernels/ir/primitives.h"
#include "core/passes/pass.h"

namespace graphkiln::kernels {

class Editor {
 public:
  Editor(Graph& graph, PassContext& context) : graph_(graph), context_(context) {}

  Graph& graph() const { return graph_; }
  bool is_backward() const { return is_backward_; }
  // Whether the value was made in this walk, and on this side of the start of the backward pass.
  bool IsOfThisHalf(ValueId value) const { return value.index() >= first_of_half_; }

  // Calls visit(node) for each node. What it adds comes before that node. Then drops all that is unused, and
  // says whether anything was added or erased.
  bool Sweep(const std::function<void(NodeId)>& visit);

  // New nodes take their scope, source, origin and recompute policy from this one. By default it is
  // the one being visited.
  void InheritFrom(NodeId node);
  const std::string& recompute_policy() const { return recompute_policy_; }

  ValueId NewValue(const Type& type, std::string_view stem, RegionId region = kMainRegion);
  ValueId Emit(Prim prim, ValueList inputs, const Type& type, Attributes attributes = {},
               RegionId region = kMainRegion);
  // The outputs are undefined so far.
  NodeId Define(Prim prim, ValueList inputs, ValueList outputs, Attributes attributes = {},
                RegionId region = kMainRegion);
  // The same op, with other inputs and new outputs.
  NodeId Repeat(NodeId id, ValueList inputs);
  NodeId Add(RegionId region, Node node);

 private:
  // No body sees into another, so all use the same few names.
  struct BodyNames {
    std::vector<Name> names;
    RegionId latest_body;
    size_t used = 0;  // In that one.
  };

  Name NameInBody(std::string_view stem, RegionId body);

  Graph& graph_;
  PassContext& context_;
  std::vector<NodeId> order_;
  absl::flat_hash_map<std::string, BodyNames> body_names_;  // By stem.
  Node labels_;
  std::string recompute_policy_;
  size_t first_of_half_ = graph_.value_capacity();
  bool is_backward_ = false;
  bool changed_ = false;
};

}  // namespace graphkiln::kernels
