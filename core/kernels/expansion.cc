// Replaces ATen ops by formulas. Each output that the op had is stored from its formula, with the strides
// that were traced, and the store goes if only formulas read it. So what remains of ATen, and the caller, see
// the same layouts and the same sharing of memory as before.
#include <ranges>

#include "core/ir/search.h"
#include "core/kernels/expansions/expansions.h"
#include "core/kernels/passes.h"
#include "core/passes/shared_memory.h"
#include "core/plan/plan.h"

namespace graphkiln::kernels {
namespace {

const Expansion* FindExpansion(const Op& op) {
  static const auto kByOp = [] {
    std::map<std::string_view, Expansion> by_op;
    using namespace expansions;
    for (const auto family : {Arithmetic, Activations, Reductions, Norms, Losses, Movement, LibraryCalls}) {
      for (const Expansion& expansion : family()) {
        for (const auto name : std::views::split(expansion.ops, ' '))
          by_op.emplace(std::string_view(name.begin(), name.end()), expansion);
      }
    }
    return by_op;
  }();
  const auto found =
      op.domain.empty() ? kByOp.end() : kByOp.find(op.domain == "aten" ? op.name : op.qualified_name());
  return found == kByOp.end() ? nullptr : &found->second;
}

class Expander {
 public:
  Expander(Graph& graph, PassContext& context)
      : graph_(graph),
        workshop_(*context.workshop),
        editor_(graph, context),
        memory_(graph, AllNodes(graph)) {}

  bool Run() {
    return editor_.Sweep([&](NodeId id) {
      if (StartsBackward(graph_, id)) return formulas_.ForgetAll();
      formulas_.ForgetArithmetic();
      if (graph_.node(id).stage == Stage::kLoad || IsSnapshot(graph_, id)) return;
      try {
        Expand(id);
      } catch (const Unsupported& reason) {
        if (!Has(graph_.traits(id), kPure) || !Has(graph_.traits(id), kView))
          graph_.SetAttribute(id, kUnfusedAttribute, reason.what());
      }
    });
  }

 private:
  const Expansion& Admit(NodeId id) const {
    const Node& node = graph_.node(id);
    if (const auto* reason = FindAttribute<std::string>(node.attributes, kUnfusedAttribute))
      throw Unsupported(*reason);
    Require(!HasEffects(graph_.traits(id)), "it has an effect");
    const Expansion* expansion = FindExpansion(graph_.op(id));
    Require(expansion != nullptr,
            Has(graph_.traits(id), kCostly) ? "PyTorch's library has it" : "it has no formula");
    Require(!workshop_.kept_origins.contains(node.origin), "its kernel did not compile");
    // A kernel may run sooner or later than the op would have.
    for (const ValueId input : node.inputs)
      Require(input && !memory_.IsWrittenByOp(input), "it reads memory that is written");
    for (const ValueId output : node.outputs) Require(static_cast<bool>(output));
    return *expansion;
  }

  // The caller may change what the forward pass gave it. Autograd sees that only in the tensor itself.
  Expr Read(ValueId value) {
    const bool is_exposed =
        editor_.is_backward() && memory_.IsWritten(value) && !editor_.IsOfThisHalf(formula_of_[value]);
    return {formulas_, formula_of_[value] && !is_exposed ? formula_of_[value] : value};
  }

  static Expr Fit(const Expr& formula, const Type& type, Gives gives) {
    Require(gives == Gives::kAnything ||
                (IsStorable(type.dtype) && (gives != Gives::kFloats || type.dtype != DType::kBool)),
            "an element type that kernels lack");
    const Expr rounded = Cast(formula, type.dtype);
    return ProvablyEqual(Product(formula.shape()), Product(*type.shape)) ? Reshape(rounded, *type.shape)
                                                                         : Broadcast(rounded, *type.shape);
  }

  void Expand(NodeId id) {
    const Expansion& expansion = Admit(id);
    const AtenCall call(formulas_, id, expansion.signature, [this](ValueId value) { return Read(value); });
    const Results results = expansion.expand(call);
    const ValueList outputs = graph_.node(id).outputs;
    Require(results.size() == outputs.size());
    ValueList fitted(outputs.size());
    const bool is_view = Has(graph_.traits(id), kView);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!graph_.value(outputs[i]).is_used()) continue;
      const Expr formula = Fit(results[i], call.result(i), expansion.gives);
      // A copy of what may change must be one. So may be one of a snapshot, which has its source's gaps.
      const ValueId root = RootOf(graph_, formula.value);
      const bool must_copy =
          !is_view && (memory_.IsWritten(root) || IsSnapshot(graph_, graph_.value(root).producer));
      Require(!must_copy || IsStorable(formula.dtype()), "an element type that kernels lack");
      fitted[i] = (must_copy ? formulas_.Make(Prim::kCopy, {formula.value}, formula.dtype(), formula.shape())
                             : formula)
                      .value;
    }
    if (!is_view) graph_.EraseNode(id);
    for (size_t i = 0; i < outputs.size(); ++i) {
      formula_of_[outputs[i]] = fitted[i];
      if (fitted[i] && !is_view) editor_.Define(Prim::kStore, {fitted[i]}, {outputs[i]});
    }
  }

  Graph& graph_;
  const Workshop& workshop_;
  Editor editor_;
  Formulas formulas_{editor_};
  const SharedMemory memory_;
  SideTable<ValueId, ValueId> formula_of_;
};

}  // namespace

StatusOr<bool> ExpandOps(Graph& graph, PassContext& context) { return Expander(graph, context).Run(); }

}  // namespace graphkiln::kernels
