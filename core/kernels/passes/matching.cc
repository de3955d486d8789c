#include "core/kernels/passes/matching.h"

#include "core/kernels/passes/library_layouts.h"
#include "core/ops/permutation.h"

namespace graphkiln::kernels {

ValueId Matcher::Uncast(ValueId value) const {
  const auto is_float = [&](ValueId each) {
    return IsStorable(graph_.type(each).dtype) && IsFloat(graph_.type(each).dtype);
  };
  while (By(value, Prim::kCopy) && is_float(value) && is_float(Under(value, Prim::kCopy)))
    value = Under(value, Prim::kCopy);
  return value;
}

double Matcher::NumberIn(ValueId value) const {
  if (!value) return NAN;
  for (ValueId before; value != before;) before = std::exchange(value, Uncast(RootOf(graph_, value)));
  const NodeId id = graph_.value(value).producer;
  if (!id || !IsFloat(graph_.type(value).dtype)) return NAN;
  const Node& node = graph_.node(id);
  if (By(value, Prim::kScalar)) return AttributeOr(node.attributes, "value", 0.0);
  // Lowering leaves these alone where they run only once.
  const std::string op = node.stage == Stage::kLoad ? graph_.op(id).qualified_name() : "";
  if (op != "aten::scalar_tensor" && op != "aten::full") return NAN;
  const std::string_view name = op == "aten::full" ? "fill_value" : "s";
  const auto* whole = FindAttribute<int64_t>(node.attributes, name);
  return whole ? static_cast<double>(*whole) : AttributeOr<double>(node.attributes, name, NAN);
}

ValueId Matcher::ReducedIn(ValueId value, Prim prim, int64_t axis) const {
  const Node* node = By(Under(value, Prim::kBroadcast), prim);
  const bool fits = node != nullptr && IntsOf(*node, kAxes) == Axes{axis} &&
                    Shape(node->inputs[0]).size() == Shape(value).size();
  return fits ? node->inputs[0] : ValueId();
}

ValueId Matcher::BeforeShift(ValueId value, int64_t axis) const {
  const Node* shift = By(value, Prim::kSub);
  return shift && ReducedIn(shift->inputs[1], Prim::kMax, axis) == shift->inputs[0] ? shift->inputs[0]
                                                                                    : ValueId();
}

bool Matcher::IsSame(ValueId late, ValueId early) const {
  if (!late || !early) return false;
  if (StandsFor(context_.formulas, late, early)) return true;
  return By(late, Prim::kBroadcast) != nullptr && By(early, Prim::kBroadcast) != nullptr &&
         ProvablyEqual(Shape(late), Shape(early)) &&
         IsSame(Under(late, Prim::kBroadcast), Under(early, Prim::kBroadcast));
}

bool Matcher::IsTransposed(ValueId late, ValueId early) const {
  const auto axes_of = [&](ValueId value) {
    return By(value, Prim::kPermute) ? IntsOf(*By(value, Prim::kPermute), kAxes)
                                     : AxesBetween(0, std::ssize(Shape(value)));
  };
  const Axes swapped = WithLastTwoSwapped(Shape(early).size());
  if (axes_of(late) == swapped && IsSame(Under(late, Prim::kPermute), early)) return true;
  return IsSame(Under(late, Prim::kPermute), Under(early, Prim::kPermute)) &&
         axes_of(late) == ops::Permuted(axes_of(early), swapped);
}

std::vector<NodeId> Matcher::Sinks(NodeId start, std::span<const NodeId> ends, Prim ending) const {
  constexpr size_t kMostVisits = 256;
  std::vector<NodeId> sinks;
  std::vector<NodeId> passed = {start};
  absl::flat_hash_set<NodeId> seen;
  for (size_t next = 0; next < passed.size(); ++next) {
    const ValueId output = graph_.node(passed[next]).outputs[0];
    if (seen.size() + graph_.value(output).use_count > kMostVisits || graph_.value(output).is_result()) {
      sinks.emplace_back();
      break;
    }
    for (const NodeId user : UsersOf(graph_, output)) {
      if (!seen.insert(user).second) continue;
      const Prim prim = PrimOf(graph_, user);
      const bool passes = (IsFusible(prim) || KindOf(prim) == Kind::kReindexing) && prim != ending &&
                          std::ranges::count(ends, user) == 0;
      (passes ? passed : sinks).push_back(user);
    }
  }
  return sinks;
}

bool Matcher::FlowsOnlyInto(NodeId start, std::span<const NodeId> ends) const {
  return std::ranges::all_of(Sinks(start, ends),
                             [&](NodeId sink) { return sink && std::ranges::count(ends, sink) > 0; });
}

Expr SafeFromWrites(const Expr& x, const SharedMemory& memory) {
  const Graph& graph = x.builder->graph();
  if (!memory.IsWritten(RootOf(graph, x.value))) return x;
  const Node* broadcast = MadeBy(graph, x.value, Prim::kBroadcast);
  const Expr narrow(*x.builder, broadcast ? broadcast->inputs[0] : x.value);
  return Broadcast(x.builder->Make(Prim::kCopy, {narrow.value}, narrow.dtype(), narrow.shape()), x.shape());
}

}  // namespace graphkiln::kernels
