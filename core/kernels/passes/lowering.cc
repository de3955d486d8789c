// Replaces ATen ops by formulas. Each output that the op had is stored from its formula, with the strides
// that were traced, and the store goes if only formulas read it. So what remains of ATen, and the caller, see
// the same layouts and the same sharing of memory as before.
#include <ranges>

#include "core/ir/search.h"
#include "core/kernels/aten/formula.h"
#include "core/kernels/passes/passes.h"
#include "core/kernels/passes/updates.h"
#include "core/passes/shared_memory.h"
#include "core/plan/plan.h"

namespace graphkiln::kernels {
namespace {

const Formula* FindFormula(const Op& op) {
  static const auto kByOp = [] {
    std::map<std::string_view, Formula> by_op;
    using namespace formulas;
    for (const auto family : {Arithmetic, Logic, Activations, Reductions, Norms, Losses, Movement, Indexing,
                              Random, Products, Images, FusedAttention}) {
      for (const Formula& formula : family()) {
        for (const auto name : std::views::split(formula.ops, ' '))
          by_op.emplace(std::string_view(name.begin(), name.end()), formula);
      }
    }
    return by_op;
  }();
  const auto found =
      op.domain.empty() ? kByOp.end() : kByOp.find(op.domain == "aten" ? op.name : op.qualified_name());
  return found == kByOp.end() ? nullptr : &found->second;
}

bool CanGive(Gives gives, DType dtype) {
  switch (gives) {
    case Gives::kFloats: return IsStorable(dtype) && IsFloat(dtype);
    case Gives::kFloatsOrBools: return IsStorable(dtype) && !IsInteger(dtype);
    case Gives::kFloatsOrIntegers: return IsStorable(dtype) && dtype != DType::kBool;
    case Gives::kAnyStorable: return IsStorable(dtype);
    case Gives::kAnything: break;
  }
  return true;
}

class Lowerer {
 public:
  Lowerer(Graph& graph, LoweringContext& context)
      : graph_(graph),
        context_(context),
        editor_(graph, context),
        memory_(graph, AllNodes(graph)),
        expr_of_(context.formulas) {
    expr_of_ = SideTable<ValueId, ValueId>();
    for (const NodeId copy : updates_.final_copies()) final_copy_of_[graph.node(copy).inputs[1]] = copy;
  }

  bool Run() {
    HoistViews(graph_, updates_);
    return editor_.Sweep([&](NodeId id) {
      if (StartsBackward(graph_, id)) return builder_.ForgetAll();
      builder_.ForgetArithmetic();
      if (graph_.node(id).stage == Stage::kLoad || IsSnapshot(graph_, id)) return;
      if (const char* reason = FindObstacle(id)) return graph_.SetAttribute(id, kUnfusedAttribute, reason);
      try {
        Expand(id);
      } catch (const Unsupported& reason) {
        if (!Has(graph_.traits(id), kPure) || !Has(graph_.traits(id), kView))
          graph_.SetAttribute(id, kUnfusedAttribute, reason.what());
      }
    });
  }

 private:
  // What keeps even a view out of the later passes' hands. Null if nothing does.
  const char* FindObstacle(NodeId id) const {
    const Node& node = graph_.node(id);
    ValueList values = node.inputs;
    values.insert(values.end(), node.outputs.begin(), node.outputs.end());
    values.erase(std::ranges::remove(values, ValueId()).begin(), values.end());
    const auto* pins_memory = FindAttribute<Argument>(node.attributes, "pin_memory");
    if ((pins_memory != nullptr && *pins_memory == Argument{true}) ||
        !std::ranges::all_of(values, [&](ValueId value) { return graph_.type(value).device.empty(); }))
      return "it is not on the target's device alone";
    const auto states_computable_size = [&](const Attribute& attribute) {
      const auto* argument = std::get_if<Argument>(&attribute.value);
      return argument == nullptr || !argument->as<Dim>() || IsComputable(*argument->as<Dim>());
    };
    const bool are_known =
        std::ranges::all_of(node.attributes, states_computable_size) &&
        std::ranges::all_of(values, [&](ValueId value) { return HasComputableSizes(graph_.type(value)); });
    return are_known ? nullptr : "a size depends on data";
  }

  bool IsComputable(const Dim& size) const {
    return size.AllSymbols([&](const std::string& symbol) {
      return sources_.contains(symbol) || context_.defined_symbols.contains(symbol);
    });
  }

  bool HasComputableSizes(const Type& type) const {
    const auto is_computable = [&](const Dim& size) { return IsComputable(size); };
    return std::ranges::all_of(
        std::array{&type.shape, &type.strides, &type.elements},
        [&](const auto* sizes) { return !*sizes || std::ranges::all_of(**sizes, is_computable); });
  }

  const Formula& Admit(NodeId id) const {
    const Node& node = graph_.node(id);
    if (const auto* reason = FindAttribute<std::string>(node.attributes, kUnfusedAttribute))
      throw Unsupported(*reason);
    const Formula* formula = FindFormula(graph_.op(id));
    // The formula of a random op draws a seed in its place.
    Traits traits = graph_.traits(id);
    if (formula != nullptr && formula->draws && Has(traits, kRandom)) traits = (traits ^ kRandom) | kPure;
    Require(!HasEffects(traits), "it has an effect");
    Require(formula != nullptr,
            Has(graph_.traits(id), kCostly) ? "PyTorch's library has it" : "it has no formula");
    Require(!context_.kept_origins.contains(node.origin), "its kernel did not compile");
    // A kernel may run sooner or later than the op would have.
    for (const ValueId input : node.inputs)
      Require(input && (!memory_.IsWrittenByOp(input) || updates_.IsSettled(input)),
              "it reads memory that is written");
    for (const ValueId output : node.outputs) Require(static_cast<bool>(output));
    return *formula;
  }

  // The caller may change what the forward pass gave it. Autograd sees that only in the tensor itself.
  Expr Read(ValueId value) {
    const bool is_exposed =
        editor_.is_backward() && memory_.IsWritten(value) && !editor_.IsOfThisHalf(expr_of_[value]);
    return {builder_, expr_of_[value] && !is_exposed ? expr_of_[value] : value};
  }

  static Expr Fit(const Expr& expr, const Type& type, Gives gives) {
    Require(CanGive(gives, type.dtype), "an element type that kernels lack");
    const Expr rounded = Cast(expr, type.dtype);
    return ProvablyEqual(Product(expr.shape()), Product(*type.shape)) ? Reshape(rounded, *type.shape)
                                                                      : Broadcast(rounded, *type.shape);
  }

  // Integers are mostly ids and positions. Ops on them alone would not share a kernel with the floats.
  void RequireManyIntegers(const Node& node) const {
    bool has_integers = false;
    double elements = 0;
    for (const ValueList* values : {&node.inputs, &node.outputs}) {
      for (const ValueId value : *values) {
        const Type& type = graph_.type(value);
        if (values == &node.outputs && IsFloat(type.dtype)) return;
        if (!IsKnownTensor(type) || graph_.constant(value) != nullptr) continue;
        has_integers |= IsInteger(type.dtype);
        elements = std::max(elements, graph_.Estimate(Product(*type.shape)));
      }
    }
    if (has_integers) RequireWorthOfKernel(elements);
  }

  void Expand(NodeId id) {
    const Formula& formula = Admit(id);
    const AtenCall call(builder_, id, formula.signature, site_);
    if (formula.gives != Gives::kAnything) RequireManyIntegers(graph_.node(id));
    const Results results = formula.expand(call);
    const ValueList outputs = graph_.node(id).outputs;
    Require(results.size() == outputs.size());
    ValueList fitted(outputs.size());
    const bool is_view = Has(graph_.traits(id), kView);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!graph_.value(outputs[i]).is_used()) continue;
      const Expr expr = Fit(results[i], call.result(i), formula.gives);
      // A copy of what may change must be one. So may be one of a snapshot, which has its source's gaps.
      const ValueId root = RootOf(graph_, expr.value);
      const bool must_copy =
          !is_view && (memory_.IsWritten(root) || IsSnapshot(graph_, graph_.value(root).producer));
      Require(!must_copy || IsStorable(expr.dtype()), "an element type that kernels lack");
      fitted[i] =
          (must_copy ? builder_.Make(Prim::kCopy, {expr.value}, expr.dtype(), expr.shape()) : expr).value;
    }
    builder_.DrawSeed();
    if (!is_view) graph_.EraseNode(id);
    for (size_t i = 0; i < outputs.size(); ++i) {
      expr_of_[outputs[i]] = fitted[i];
      if (fitted[i] && !is_view) editor_.Define(Prim::kStore, {fitted[i]}, {outputs[i]});
      if (fitted[i] && final_copy_of_[outputs[i]]) StoreAsInputLies(fitted[i], final_copy_of_[outputs[i]]);
    }
  }

  // The final copy gets a source of its own, with its target's strides, so that it can be left out later.
  void StoreAsInputLies(ValueId value, NodeId copy) {
    const ValueId input = graph_.node(copy).inputs[0];
    if (!CanStoreInto(graph_, graph_.node(copy).inputs[1], input) ||
        !HasComputableSizes(graph_.type(input)) || memory_.IsWritten(RootOf(graph_, value)))
      return;
    graph_.SetInputs(copy, {input, editor_.Emit(Prim::kStore, {value}, graph_.type(input))});
  }

  Graph& graph_;
  const LoweringContext& context_;
  Editor editor_;
  ExprBuilder builder_{editor_};
  const SharedMemory memory_;
  const SymbolSources sources_ = FindSymbolSources(graph_);
  const InputUpdates updates_{graph_, context_.updated_inputs};
  SideTable<ValueId, NodeId> final_copy_of_;
  SideTable<ValueId, ValueId>& expr_of_;
  const CallSite site_{*context_.target, expr_of_, [this](ValueId value) { return Read(value); }};
};

}  // namespace

StatusOr<bool> LowerOps(Graph& graph, LoweringContext& context) { return Lowerer(graph, context).Run(); }

}  // namespace graphkiln::kernels
