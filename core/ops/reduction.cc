// Ops that combine or rank elements along axes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/ops/evaluation.h"
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

// No axes means all of them.
Status Reduce(OpCall& call, const Numbers& axes) {
  const Dims& input = *call.shape(0);
  GK_ASSIGN_OR_RETURN(const std::vector<bool> listed, AxisMask(axes, input.size()));
  Dims& shape = call.result().shape.emplace();
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (!listed[axis] && !axes.empty()) {
      shape.push_back(input[axis]);
    } else if (call.Int("keepdims", 1) != 0) {
      shape.emplace_back(1);
    }
  }
  return OkStatus();
}

Status InferReduce(OpCall& call) {
  const std::optional<Numbers> axes = call.HasList("axes", 1) ? call.List("axes", 1) : Numbers();
  if (!axes || !call.shape(0))
    return call.Int("keepdims", 1) != 0 ? InferRankOfInput(call) : InferDTypeOfInput(call);
  if (axes->empty() && call.Int("noop_with_empty_axes", 0) != 0) return InferLikeInput(call);
  call.result().dtype = call.type(0).dtype;
  return Reduce(call, *axes);
}

Status InferReduceProd(OpCall& call) {
  GK_RETURN_IF_ERROR(InferReduce(call));
  const std::optional<Dims> elements = call.result().tracked_count() == 1 ? call.Elements(0) : std::nullopt;
  if (elements) call.result().elements = Dims{Product(*elements)};
  return OkStatus();
}

// Calls `visit` with the elements that each element of the result stands for.
template <typename T>
void ForEachGroup(const Tensor& input, const Numbers& axes, const auto& visit) {
  const std::vector<bool> listed = *AxisMask(axes, input.shape.size());
  Numbers kept = input.shape;
  Numbers reduced = input.shape;
  for (size_t axis = 0; axis < listed.size(); ++axis)
    (listed[axis] || axes.empty() ? kept : reduced)[axis] = 1;
  const std::vector<T> elements = ReadElements<T>(input);
  const Numbers steps = Offsets(reduced, Strides(input.shape));
  std::vector<T> group(steps.size());
  for (const int64_t start : Offsets(kept, Strides(input.shape))) {
    std::ranges::transform(steps, group.begin(), [&](int64_t step) { return elements[start + step]; });
    visit(std::span<const T>(group));
  }
}

using Reals = std::span<const double>;

double SumOf(Reals x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double ProductOf(Reals x) { return std::accumulate(x.begin(), x.end(), 1.0, std::multiplies()); }
double MeanOf(Reals x) { return SumOf(x) / static_cast<double>(x.size()); }
double SumOfSquares(Reals x) { return std::inner_product(x.begin(), x.end(), x.begin(), 0.0); }
double LengthOf(Reals x) { return std::sqrt(SumOfSquares(x)); }
double LogOfSum(Reals x) { return std::log(SumOf(x)); }
double LargestOf(Reals x) { return std::ranges::max(x); }
double SmallestOf(Reals x) { return std::ranges::min(x); }
double SumOfMagnitudes(Reals x) {
  return std::accumulate(x.begin(), x.end(), 0.0,
                         [](double sum, double next) { return sum + std::abs(next); });
}

// Runtimes differ on a reduction of nothing, and on one that is told to do nothing.
bool IsDoubtful(const OpCall& call) {
  const bool has_axes = !call.List("axes", 1).value_or(Numbers()).empty();
  return !Product(*call.shape(0)).IsAtLeast(1) || (!has_axes && call.Int("noop_with_empty_axes", 0) != 0);
}

bool IsDoubtfulOrInexact(const OpCall& call) { return IsDoubtful(call) || IsNotFloat(call); }
bool MayMeetNan(const OpCall& /*call*/) { return true; }

// In double, which is exact for integers as long as they stay small.
template <double (*kReduce)(Reals), bool kIsExtreme = false>
std::optional<Tensor> EvaluateReduce(const OpCall& call) {
  if (IsDoubtful(call)) return std::nullopt;
  const double limit = call.type(0).dtype == DType::kI64 ? 0x1p53 : 0x1p31;
  std::vector<double> results;
  bool is_certain = true;
  ForEachGroup<double>(*call.data(0), call.List("axes", 1).value_or(Numbers()), [&](Reals group) {
    const double result = results.emplace_back(kReduce(group));
    if (IsNotFloat(call))
      is_certain &=
          SumOfMagnitudes(group) < limit && std::abs(result) < limit && result == std::trunc(result);
    if (kIsExtreme) is_certain &= !std::isnan(SumOfMagnitudes(group));
  });
  if (!is_certain) return std::nullopt;
  return IsNotFloat(call) ? ResultFromElements(call, Numbers(results.begin(), results.end()))
                          : ResultFromElements(call, results);
}

template <typename Before>
std::optional<Tensor> EvaluateArgExtreme(const OpCall& call) {
  if (IsDoubtful(call)) return std::nullopt;
  const bool takes_last = call.Int("select_last_index", 0) != 0;
  Numbers places;
  bool is_certain = true;
  ForEachGroup<double>(*call.data(0), {call.Int("axis", 0)}, [&](Reals group) {
    is_certain &= SumOfMagnitudes(group) < 0x1p53;
    places.push_back(takes_last ? group.rend() - std::min_element(group.rbegin(), group.rend(), Before()) - 1
                                : std::ranges::min_element(group, Before()) - group.begin());
  });
  return is_certain ? std::optional(ResultFromElements(call, places)) : std::nullopt;
}

Status InferArgExtreme(OpCall& call) {
  call.result().dtype = DType::kI64;
  return call.shape(0) ? Reduce(call, {call.Int("axis", 0)}) : OkStatus();
}

Status InferTopK(OpCall& call) {
  std::optional<Dims> shape = call.shape(0);
  if (shape) {
    GK_ASSIGN_OR_RETURN(const size_t axis, Axis(call.Int("axis", -1), shape->size()));
    const Dim count = call.has(1) ? call.Element(1) : call.Int("k", 0);
    if ((count - (*shape)[axis]).constant() > 0)
      return Invalid("it takes {} from axis {} of {}", count.ToString(), axis, ToString(*shape));
    (*shape)[axis] = count;
  }
  call.result(0) = {call.type(0).dtype, shape};
  call.result(1) = {DType::kI64, shape};
  return OkStatus();
}

Status InferCumulative(OpCall& call) {
  const std::optional<Numbers> axis = call.Ints(1);
  if (axis && call.shape(0)) GK_RETURN_IF_ERROR(AxisMask(*axis, call.shape(0)->size()).status());
  return InferLikeInput(call);
}

std::optional<Tensor> EvaluateCumSum(const OpCall& call) {
  const std::optional<int64_t> stated = call.Element(1).constant();
  if (!stated) return std::nullopt;
  Numbers shape = call.data(0)->shape;
  const Numbers strides = Strides(shape);
  const size_t axis = *Axis(*stated, shape.size());
  const int64_t length = std::exchange(shape[axis], 1);
  const bool is_reversed = call.Int("reverse", 0) != 0;
  const bool is_exclusive = call.Int("exclusive", 0) != 0;
  return WithComputeType(call.type(0).dtype, [&]<typename T>(T) -> std::optional<Tensor> {
    std::vector<T> elements = ReadElements<T>(*call.data(0));
    for (const int64_t start : Offsets(shape, strides)) {
      T sum = 0;
      for (int64_t i = 0; i < length; ++i) {
        T& element = elements[start + (is_reversed ? length - 1 - i : i) * strides[axis]];
        const T before = std::exchange(sum, static_cast<T>(Wrapping<std::plus<>>()(sum, element)));
        element = is_exclusive ? before : sum;
      }
    }
    return ResultFromElements(call, elements);
  });
}

}  // namespace

void AddReductionOps(OnnxOps& ops) {
  constexpr Traits kTraits = kPure | kReduction;
  const auto add = [&](std::string_view name, decltype(OpDef::evaluate) evaluate,
                       Traits more = kApproximate) {
    OpDef def{.traits = kTraits | more,
              .infer = name == "ReduceProd" ? InferReduceProd : InferReduce,
              .evaluate = evaluate,
              .may_decline = Has(more, kApproximate) ? IsDoubtfulOrInexact : MayMeetNan};
    ops.Add(name, def);
    def.since = name == "ReduceSum" ? 13 : 18;
    def.inputs = {1, 2};
    def.settings = {1};
    ops.Add(name, def);
  };
  add("ReduceSum", EvaluateReduce<SumOf>);
  add("ReduceProd", EvaluateReduce<ProductOf>);
  add("ReduceMean", EvaluateReduce<MeanOf>);
  add("ReduceL1", EvaluateReduce<SumOfMagnitudes>);
  add("ReduceL2", EvaluateReduce<LengthOf>);
  add("ReduceSumSquare", EvaluateReduce<SumOfSquares>);
  add("ReduceLogSum", EvaluateReduce<LogOfSum>);
  add("ReduceLogSumExp", nullptr);
  add("ReduceMax", EvaluateReduce<LargestOf, true>, 0);
  add("ReduceMin", EvaluateReduce<SmallestOf, true>, 0);
  ops.Add("ArgMax", {.traits = kTraits,
                     .infer = InferArgExtreme,
                     .evaluate = EvaluateArgExtreme<std::greater<>>,
                     .may_decline = MayMeetNan});
  ops.Add("ArgMin", {.traits = kTraits,
                     .infer = InferArgExtreme,
                     .evaluate = EvaluateArgExtreme<std::less<>>,
                     .may_decline = MayMeetNan});
  ops.Add("TopK", {.outputs = {2}, .infer = InferTopK});
  ops.Add("TopK", {.since = 10, .inputs = {2}, .outputs = {2}, .infer = InferTopK, .settings = {1}});
  ops.Add("CumSum", {.since = 11,
                     .inputs = {2},
                     .traits = kPure | kApproximate,
                     .infer = InferCumulative,
                     .evaluate = EvaluateCumSum,
                     .settings = {1}});
  ops.Add("CumProd", {.since = 26, .inputs = {2}, .infer = InferCumulative, .settings = {1}});
  ops.Add("LogCumSumExp", {.since = 29, .infer = InferLikeInput});
}

}  // namespace graphkiln::ops
