#include "core/kernels/passes/head_finder.h"

namespace graphkiln::kernels {
namespace {

class HeadFinder : Matcher {
 public:
  explicit HeadFinder(const Matcher& matcher) : Matcher(matcher) {}

  std::optional<HeadAndLoss> Before(NodeId pick) && {
    if (!FindPick(pick)) return std::nullopt;
    const ValueId shifted = InputOf(found_.log_probabilities, Prim::kSub, 0);
    const ValueId log = Under(InputOf(found_.log_probabilities, Prim::kSub, 1), Prim::kBroadcast);
    const ValueId powers =
        ReducedIn(InputOf(log, Prim::kLog, 0), Prim::kSum, LastAxisOf(found_.log_probabilities));
    if (!shifted || InputOf(powers, Prim::kExp, 0) != shifted ||
        !FindProduct(BeforeShift(shifted, LastAxisOf(shifted))))
      return std::nullopt;
    FindSum();
    if (!FindGradients()) return std::nullopt;

    std::vector<NodeId> ends = found_.BackwardEnds();
    ends.insert(ends.end(), {found_.pick, found_.sum});
    found_.has_other_readers = !FlowsOnlyInto(graph().value(found_.logits).producer, ends);
    return FlowsOnlyInto(graph().value(shifted).producer, ends) ? std::optional(std::move(found_))
                                                                : std::nullopt;
  }

 private:
  static constexpr int kMostSteps = 24;

  int64_t LastAxisOf(ValueId value) const { return std::ssize(Shape(value)) - 1; }
  const Dim& classes() const { return Shape(found_.log_probabilities).back(); }
  bool HasClassesLast(ValueId value) const {
    return !Shape(value).empty() && ProvablyEqual(Shape(value).back(), classes());
  }

  // What it repeats along the classes, or else "none".
  ValueId ByRow(ValueId value) const {
    const ValueId narrow = InputOf(value, Prim::kBroadcast, 0);
    return narrow && (Shape(narrow).empty() || Shape(narrow).back().Is(1)) ? narrow : ValueId();
  }
  // The same along the rows.
  ValueId ByClass(ValueId value) const {
    const ValueId narrow = InputOf(value, Prim::kBroadcast, 0);
    return narrow && HasClassesLast(narrow) && ProvablyEqual(Product(Shape(narrow)), classes()) ? narrow
                                                                                                : ValueId();
  }

  // It takes one class of every row. Its table has the classes first, and then the rows in their order.
  bool FindPick(NodeId pick) {
    const Node& gather = graph().node(pick);
    if (PrimOf(graph(), pick) != Prim::kGather || gather.inputs.size() != 2) return false;
    const ValueId table = gather.inputs[0];
    const Node* turn = By(Under(table, Prim::kReshape), Prim::kPermute);
    if (turn == nullptr) return false;
    Axes classes_first = AxesBetween(0, LastAxisOf(turn->inputs[0]));
    classes_first.insert(classes_first.begin(), LastAxisOf(turn->inputs[0]));
    found_.pick = pick;
    found_.log_probabilities = Uncast(turn->inputs[0]);
    return IntsOf(*turn, kAxes) == classes_first && ProvablyEqual(Shape(table)[0], classes()) &&
           ProvablyEqual(Product(Shape(gather.outputs[0])) * classes(),
                         Product(Shape(found_.log_probabilities))) &&
           IsWorthFusingAsHead(graph(), Shape(found_.log_probabilities));
  }

  // Its node's first input, if that node only converts or picks whole rows, or puts them among rows of zeros.
  ValueId BeforeRowStep(ValueId value) const {
    const NodeId id = graph().value(value).producer;
    if (!id || graph().node(id).inputs.empty()) return {};
    const Node& node = graph().node(id);
    bool keeps_rows = false;
    switch (PrimOf(graph(), id)) {
      case Prim::kCopy: keeps_rows = Uncast(value) != value; break;
      case Prim::kReshape:
      case Prim::kBroadcast: keeps_rows = true; break;
      case Prim::kPermute: keeps_rows = IntsOf(node, kAxes).back() == LastAxisOf(value); break;
      case Prim::kSlice: keeps_rows = IntOr(node.attributes, "axis", 0) != LastAxisOf(value); break;
      case Prim::kGatherOr:
        keeps_rows = node.inputs.size() == 3 && ByRow(node.inputs[1]) && NumberIn(node.inputs[2]) == 0;
        break;
      default: break;
    }
    return keeps_rows && HasClassesLast(node.inputs[0]) ? node.inputs[0] : ValueId();
  }

  bool FindProduct(ValueId value) {
    for (; value && !By(value, Prim::kProduct) && !By(value, Prim::kAdd); value = BeforeRowStep(value)) {
      if (By(value, Prim::kGatherOr) || found_.to_loss.size() > kMostSteps) return false;
      found_.to_loss.insert(found_.to_loss.begin(), graph().value(value).producer);
    }
    found_.logits = value;
    const Node* sum = By(value, Prim::kAdd);
    const Node* product = By(sum ? Under(sum->inputs[0], Prim::kReshape) : value, Prim::kProduct);
    if (product == nullptr) return false;
    found_.product = graph().value(product->outputs[0]).producer;
    found_.bias = sum ? ByClass(sum->inputs[1]) : product->input(2);
    const Type& type = graph().type(product->outputs[0]);
    // In a narrow float, a product and a sum would round twice.
    const bool can_add = found_.bias && product->inputs.size() == 2 && type.dtype == DType::kF32 &&
                         graph().type(found_.bias).dtype == type.dtype;
    if (sum && !can_add) return false;
    return type.rank() == 2 && HasClassesLast(product->outputs[0]) && IsFloat(type.dtype) &&
           IsStorable(type.dtype);
  }

  void FindSum() {
    for (const NodeId id : Sinks(graph().value(found_.log_probabilities).producer, {}, Prim::kSum)) {
      if (PrimOf(graph(), id) != Prim::kSum) continue;
      const ValueId terms = Uncast(graph().node(id).inputs[0]);
      const ValueId weights = ByClass(InputOf(terms, Prim::kMul, 1));
      if (Uncast(weights ? InputOf(terms, Prim::kMul, 0) : terms) == found_.log_probabilities &&
          IntsOf(graph().node(id), kAxes) == Axes{LastAxisOf(terms)})
        std::tie(found_.sum, found_.class_weights) = std::tie(id, weights);
    }
  }

  // dx = dl w', and dw = x' dl or its transpose, and db = sum(dl).
  bool FindGradients() {
    const Node& product = graph().node(found_.product);
    ValueId of_logits;
    const auto has_one_gradient = [&](ValueId value) {
      return (of_logits = of_logits ? of_logits : value) == value;
    };
    for (const NodeId id :
         Sinks(graph().value(found_.log_probabilities).producer, std::array{found_.pick, found_.sum})) {
      if (PrimOf(graph(), id) != Prim::kProduct || graph().node(id).inputs.size() != 2) continue;
      const auto [left, right] = std::pair(graph().node(id).inputs[0], graph().node(id).inputs[1]);
      const bool is_by_class = By(left, Prim::kPermute) != nullptr && IsSame(right, product.inputs[0]);
      if (IsTransposed(right, product.inputs[1]) && has_one_gradient(left)) {
        found_.to_inputs = id;
      } else if ((is_by_class || IsTransposed(left, product.inputs[0])) &&
                 has_one_gradient(is_by_class ? Under(left, Prim::kPermute) : right)) {
        std::tie(found_.to_weight, found_.gives_weight_by_class) = std::tie(id, is_by_class);
      }
    }
    if (!of_logits) return true;
    if (graph().type(of_logits) != graph().type(product.outputs[0]) ||
        !FindWayBack(of_logits, kMostSteps, true))
      return false;
    FindBiasGradient(Under(of_logits, Prim::kReshape));
    return true;
  }

  void FindBiasGradient(ValueId of_logits) {
    for (const NodeId id : Sinks(graph().value(of_logits).producer, {}, Prim::kSum)) {
      if (PrimOf(graph(), id) != Prim::kSum) continue;
      const Node& sum = graph().node(id);
      if (Under(sum.inputs[0], Prim::kReshape) == of_logits && HasClassesLast(sum.outputs[0]) &&
          ProvablyEqual(Product(Shape(sum.outputs[0])), classes()))
        found_.to_bias = id;
    }
  }

  // Another gradient may be added once, where nothing but casts and reshapes are still to come.
  bool FindWayBack(ValueId value, int most, bool may_add) {
    if (!value || most < 0) return false;
    if (By(value, Prim::kSub)) return FindLogSoftmaxGradient(value);
    if (const Node* sum = By(value, Prim::kAdd); sum && may_add) {
      return std::ranges::any_of(std::array<size_t, 2>{0, 1}, [&](size_t side) {
        found_.added = sum->inputs[1 - side];
        return FindWayBack(sum->inputs[side], most - 1, false);
      });
    }
    const Prim prim = ProducerOf(graph(), value);
    if (!FindWayBack(BeforeRowStep(value), most - 1,
                     may_add && (prim == Prim::kCopy || prim == Prim::kReshape)))
      return false;
    found_.to_head.push_back(graph().value(value).producer);
    return true;
  }

  // g - exp(log_probabilities) sum(g)
  bool FindLogSoftmaxGradient(ValueId value) {
    const ValueId gradient = InputOf(value, Prim::kSub, 0);
    const ValueId shared = InputOf(value, Prim::kSub, 1);
    if (Uncast(InputOf(InputOf(shared, Prim::kMul, 0), Prim::kExp, 0)) != found_.log_probabilities ||
        ReducedIn(InputOf(shared, Prim::kMul, 1), Prim::kSum, LastAxisOf(value)) != gradient)
      return false;
    found_.spread = {};
    const Node* sum = By(Uncast(gradient), Prim::kAdd);
    if (sum == nullptr) return FindPickGradient(gradient);
    return std::ranges::any_of(std::array<size_t, 2>{0, 1}, [&](size_t side) {
      return FindPickGradient(sum->inputs[side]) && (found_.spread = TermIn(sum->inputs[1 - side])).exists();
    });
  }

  bool FindPickGradient(ValueId value) {
    const Node* choice = By(Uncast(value), Prim::kWhere);
    const Node* test =
        choice && NumberIn(choice->inputs[2]) == 0 ? By(choice->inputs[0], Prim::kEqual) : nullptr;
    const Node* position = test ? By(ByClass(test->inputs[0]), Prim::kPosition) : nullptr;
    if (position == nullptr || !SizeOf(position->attributes, "start").Is(0)) return false;
    found_.classes = ByRow(test->inputs[1]);
    found_.picked = TermIn(choice->inputs[1]);
    return found_.classes && IsInteger(graph().type(found_.classes).dtype) && found_.picked.exists();
  }

  HeadAndLoss::Term TermIn(ValueId value) const {
    value = Uncast(value);
    const ValueId by_class = ByClass(InputOf(value, Prim::kMul, 1));
    const ValueId by_row = ByRow(by_class ? InputOf(value, Prim::kMul, 0) : value);
    return by_row ? HeadAndLoss::Term{by_row, by_class} : HeadAndLoss::Term{{}, ByClass(value)};
  }

  HeadAndLoss found_;
};

}  // namespace

std::vector<NodeId> HeadAndLoss::BackwardEnds() const {
  std::vector<NodeId> ends = {to_inputs, to_weight, to_bias};
  std::erase(ends, NodeId());
  return ends;
}

std::optional<HeadAndLoss> FindHeadBefore(const Matcher& matcher, NodeId pick) {
  return HeadFinder(matcher).Before(pick);
}

}  // namespace graphkiln::kernels
