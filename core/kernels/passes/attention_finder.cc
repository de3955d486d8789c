#include "core/kernels/passes/attention_finder.h"

#include <cmath>

#include "core/kernels/ir/attention.h"

namespace graphkiln::kernels {
namespace {

class AttentionFinder : Matcher {
 public:
  explicit AttentionFinder(const Matcher& matcher) : Matcher(matcher) {}

  std::optional<WrittenAttention> EndingAt(NodeId mix) && {
    if (!BatchProduct(mix)) return std::nullopt;
    found_.mix = mix;
    const ValueId weights = Plain(graph().node(mix).inputs[0]);
    found_.probabilities = Plain(BeforeDropout(weights, found_.kept, found_.dropout_scale));
    if (!FindSteps(FindSoftmax(found_.probabilities), kMostSteps) || !IsCovered() || !FindGradients())
      return std::nullopt;
    std::vector<NodeId> ends = found_.BackwardEnds();
    ends.push_back(mix);
    return FlowsOnlyInto(found_.scores, ends) ? std::optional(std::move(found_)) : std::nullopt;
  }

 private:
  using Step = WrittenAttention::Step;
  static constexpr int kMostSteps = 5;
  // A wider head makes each product large enough for the library.
  static constexpr double kWidestHead = 256;

  int64_t LastAxisOf(ValueId value) const { return std::ssize(Shape(value)) - 1; }

  const Node* BatchProduct(NodeId id) const {
    const bool is_one =
        PrimOf(graph(), id) == Prim::kProduct && Shape(graph().node(id).outputs[0]).size() == 3;
    return is_one ? &graph().node(id) : nullptr;
  }

  // What one cast, or one regrouping of the batch, was made of. The value itself if it is neither.
  ValueId PlainerThan(ValueId value) const {
    if (Uncast(value) != value) return Under(value, Prim::kCopy);
    const ValueId before = Under(value, Prim::kReshape);
    const bool regroups = before != value && Shape(value).size() > 2 && Shape(before).size() > 2 &&
                          ProvablyEqual(std::span(Shape(value)).last(2), std::span(Shape(before)).last(2));
    return regroups ? before : value;
  }

  ValueId Plain(ValueId value) const {
    while (PlainerThan(value) != value) value = PlainerThan(value);
    return value;
  }

  // Autocast narrows a backward product's operands even where the forward product was kept wide.
  bool IsTransposedAndMaybeCast(ValueId late, ValueId early) const {
    return IsTransposed(late, early) ||
           (Uncast(late) != late && IsTransposed(Under(late, Prim::kCopy), early));
  }

  // What was multiplied or divided by a number, or "none".
  ValueId BeforeScaling(ValueId value, double& factor) const {
    factor = 1 / NumberIn(InputOf(value, Prim::kDiv, 1));
    if (std::isnormal(factor)) return InputOf(value, Prim::kDiv, 0);
    for (const size_t side : {0, 1}) {
      factor = NumberIn(InputOf(value, Prim::kMul, 1 - side));
      if (std::isnormal(factor)) return InputOf(value, Prim::kMul, side);
    }
    return {};
  }

  // What a number replaced parts of, or "none".
  ValueId BeforeReplacing(ValueId value, Step& step) const {
    const Node* choice = By(value, Prim::kWhere);
    if (choice == nullptr || graph().type(choice->inputs[0]).dtype != DType::kBool) return {};
    const bool where = !std::isnan(NumberIn(choice->inputs[1]));
    step = {Step::Does::kReplace, NumberIn(choice->inputs[where ? 1 : 2]), choice->inputs[0], where};
    return std::isnan(step.number) ? ValueId() : choice->inputs[where ? 2 : 1];
  }

  // The value itself if it is no dropout.
  ValueId BeforeDropout(ValueId value, ValueId& kept, double& scale) const {
    double factor = 1;
    const Node* masked = By(BeforeScaling(value, factor), Prim::kMul);
    if (masked == nullptr || !By(masked->inputs[1], Prim::kBernoulli)) return value;
    std::tie(kept, scale) = std::tie(masked->inputs[1], factor);
    return masked->inputs[0];
  }

  // Gives what it was taken of.
  ValueId FindSoftmax(ValueId softmax) {
    const int64_t axis = LastAxisOf(softmax);
    Step guard{};
    const ValueId unguarded = BeforeReplacing(softmax, guard);
    if (unguarded) softmax = unguarded;
    const ValueId powers = InputOf(softmax, Prim::kMul, 0);
    const Node* inverse = By(Under(InputOf(softmax, Prim::kMul, 1), Prim::kBroadcast), Prim::kDiv);
    if (inverse == nullptr || NumberIn(inverse->inputs[0]) != 1 ||
        ReducedIn(inverse->inputs[1], Prim::kSum, axis) != powers)
      return {};
    const ValueId logits = BeforeShift(InputOf(powers, Prim::kExp, 0), axis);
    if (!unguarded) return logits;
    const Node* is_hidden = By(Under(guard.mask, Prim::kBroadcast), Prim::kEqual);
    found_.is_safe = guard.number == 0 && guard.replaces_where && is_hidden != nullptr &&
                     NumberIn(is_hidden->inputs[1]) == -HUGE_VAL &&
                     ReducedIn(is_hidden->inputs[0], Prim::kMax, axis) == logits;
    return found_.is_safe ? logits : ValueId();
  }

  // From a product to that value.
  bool FindSteps(ValueId value, int most) {
    value = Plain(value);
    if (!value || most < 0) return false;
    if (BatchProduct(graph().value(value).producer)) {
      found_.scores = graph().value(value).producer;
      return true;
    }
    const auto follows = [&](ValueId before, const Step& step) {
      if (!FindSteps(before, most - 1)) return false;
      found_.steps.push_back(step);
      return true;
    };
    if (const Node* sum = By(value, Prim::kAdd)) {
      return follows(sum->inputs[0], {Step::Does::kAdd, 0, sum->inputs[1]}) ||
             follows(sum->inputs[1], {Step::Does::kAdd, 0, sum->inputs[0]});
    }
    Step step{Step::Does::kScale};
    const ValueId before =
        By(value, Prim::kWhere) ? BeforeReplacing(value, step) : BeforeScaling(value, step.number);
    return follows(before, step);
  }

  bool IsCovered() const {
    const Type& scores = graph().type(graph().node(found_.scores).outputs[0]);
    const Type& result = graph().type(graph().node(found_.mix).outputs[0]);
    const Dim& features = Shape(graph().node(found_.scores).inputs[0])[2];
    const auto is_mask = [](const Step& step) { return static_cast<bool>(step.mask); };
    const auto suits_kernel = [&](const Step& step) {
      const DType dtype = step.does == Step::Does::kAdd ? graph().type(step.mask).dtype : DType::kF32;
      return IsStorable(dtype) && IsFloat(dtype);
    };
    return scores.dtype == result.dtype && IsStorable(result.dtype) && IsFloat(result.dtype) &&
           graph().Estimate((*scores.shape)[1]) >= kLeastQueriesToTile &&
           std::max(graph().Estimate(features), graph().Estimate(result.shape->back())) <= kWidestHead &&
           std::cmp_less_equal(std::ranges::count_if(found_.steps, is_mask), kMostScoreMasks) &&
           std::ranges::all_of(found_.steps, suits_kernel);
  }

  // dv = p' do, dq = ds k and dk' = q' ds. The last two have one ds.
  bool FindGradients() {
    const Node& scores = graph().node(found_.scores);
    ValueId of_scores;
    for (const NodeId id : Sinks(found_.scores)) {
      const Node* product = BatchProduct(id);
      if (product == nullptr || id == found_.mix) continue;
      const auto [left, right] = std::pair(product->inputs[0], product->inputs[1]);
      if (IsTransposedAndMaybeCast(left, graph().node(found_.mix).inputs[0])) {
        std::tie(found_.to_value, found_.gradient) = std::tie(id, right);
      } else if (IsTransposedAndMaybeCast(right, scores.inputs[1]) && (!of_scores || of_scores == left)) {
        std::tie(found_.to_query, of_scores) = std::tie(id, left);
      } else if (IsTransposedAndMaybeCast(left, scores.inputs[0]) && (!of_scores || of_scores == right)) {
        std::tie(found_.to_key, of_scores) = std::tie(id, right);
      }
    }
    return !of_scores || FindSoftmaxGradient(UndoSteps(of_scores));
  }

  // From the gradient of the scores, gives that of the softmax's input. Also finds who else reads one in
  // between.
  ValueId UndoSteps(ValueId value) {
    std::vector<NodeId> readers = {found_.to_query, found_.to_key};
    for (size_t done = 0; value;) {
      if (!NoteOtherReaders(value, done, readers)) return {};
      readers = {graph().value(value).producer};
      if (PlainerThan(value) != value) {
        value = PlainerThan(value);
        continue;
      }
      while (done < found_.steps.size() && found_.steps[done].does == Step::Does::kAdd) ++done;
      if (done == found_.steps.size()) break;
      const Step& step = found_.steps[done++];
      Step undone{};
      value = step.mask ? BeforeReplacing(value, undone) : BeforeScaling(value, undone.number);
      const bool is_inverse = step.mask
                                  ? undone.number == 0 && undone.replaces_where == step.replaces_where &&
                                        IsSame(undone.mask, step.mask)
                                  : undone.number == step.number;
      if (!is_inverse) return {};
    }
    return value;
  }

  bool NoteOtherReaders(ValueId value, size_t steps, std::span<const NodeId> known) {
    std::vector<NodeId> others = UsersOf(graph(), value);
    std::erase_if(others, [&](NodeId user) { return std::ranges::count(known, user) > 0; });
    if (others.empty()) return true;
    if (found_.tap.value) return false;
    found_.tap = {value, steps, std::move(others)};
    return true;
  }

  // ds = p (dp - sum(dp p)), where dp = dropout(do v').
  bool FindSoftmaxGradient(ValueId of_logits) {
    const ValueId probabilities = InputOf(of_logits, Prim::kMul, 0);
    const Node* centred = By(InputOf(of_logits, Prim::kMul, 1), Prim::kSub);
    if (centred == nullptr || Plain(probabilities) != found_.probabilities) return false;
    const Node* weighted = By(ReducedIn(centred->inputs[1], Prim::kSum, LastAxisOf(of_logits)), Prim::kMul);
    if (weighted == nullptr || weighted->inputs != ValueList{centred->inputs[0], probabilities}) return false;

    ValueId kept;
    double scale = 1;
    const ValueId of_weights = Plain(BeforeDropout(Plain(centred->inputs[0]), kept, scale));
    const Node* product = BatchProduct(graph().value(of_weights).producer);
    if (product == nullptr || kept != found_.kept ||
        static_cast<float>(scale) != static_cast<float>(found_.dropout_scale) ||
        !IsTransposedAndMaybeCast(product->inputs[1], graph().node(found_.mix).inputs[1]))
      return false;
    const ValueId known = std::exchange(found_.gradient, product->inputs[0]);
    return !known || known == found_.gradient;
  }

  WrittenAttention found_;
};

}  // namespace

std::vector<NodeId> WrittenAttention::BackwardEnds() const {
  std::vector<NodeId> ends = tap.readers;
  std::ranges::copy_if(std::array{to_query, to_key, to_value}, std::back_inserter(ends),
                       [](NodeId id) { return static_cast<bool>(id); });
  return ends;
}

std::optional<WrittenAttention> FindAttentionEndingAt(const Matcher& matcher, NodeId mix) {
  return AttentionFinder(matcher).EndingAt(mix);
}

}  // namespace graphkiln::kernels
