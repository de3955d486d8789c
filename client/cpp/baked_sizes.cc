#include "client/cpp/baked_sizes.h"

#include <algorithm>

#include "client/cpp/size_comparison.h"
#include "core/ir/search.h"
#include "core/ops/analysis/shape_inference.h"

namespace graphkiln::client {
namespace {

// Inference knows more of numbers than of symbols, so an axis that was open all along is tried at this size.
// Few models have it as a constant, and the usual strides divide it.
constexpr int64_t kStandInSize = 160;

class SizeTrials {
 public:
  SizeTrials(Graph& graph, const std::vector<ChangedAxis>& changed) : graph_(graph), changed_(changed) {
    for (const ValueId input : graph.region(kMainRegion).params)
      wanted_.emplace_back(input, graph.type(input));
  }

  StatusOr<SizeFindings> Run() {
    const auto old_size = [](const ChangedAxis& axis) { return axis.old_size; };
    if (!InferWith(old_size).ok()) {
      uses_stand_ins_ = false;
      GK_RETURN_IF_ERROR(InferWith(old_size));
    }
    SideTable<ValueId, Type> old_types;
    for (const RegionId region : AllRegions(graph_)) {
      for (const ValueId value : ValuesOf(graph_, region)) old_types[value] = graph_.type(value);
    }
    const SideTable<NodeId, bool> ran = FindNodesThatRun(graph_);

    // An opened axis is tried at a multiple of its size, since a model may take only multiples of its stride.
    const auto try_opened_at = [&](auto opened_size) {
      const Status inferred = InferWith([&](const ChangedAxis& axis) {
        return WantedSize(axis).constant().value_or(opened_size(axis.old_size));
      });
      SizeFindings findings = CompareSizes(graph_, old_types, ran);
      if (findings.misfit.ok()) findings.misfit = inferred;
      return findings;
    };
    SizeFindings larger = try_opened_at([](int64_t size) { return std::max<int64_t>(size, 1) * 2; });
    if (!larger.baked.ok() || larger.misfit.ok() || !CanTrySmaller()) return larger;
    // A table of positions may end at the old size, and still serve every shorter one.
    const SizeFindings smaller = try_opened_at([](int64_t size) { return size >= 4 ? size / 2 : size * 2; });
    return smaller.baked.ok() && smaller.misfit.ok() ? smaller : larger;
  }

  bool HasOpenAxes() const {
    return std::ranges::any_of(
        wanted_, [](const auto& input) { return input.second.shape && !input.second.static_shape(); });
  }

  void Restore() {
    for (const auto& [input, type] : wanted_) graph_.SetType(input, type);
    ForgetInferredShapes(graph_);
  }

 private:
  Dim WantedSize(const ChangedAxis& axis) const {
    return (
        *std::ranges::find(wanted_, axis.input, &std::pair<ValueId, Type>::first)->second.shape)[axis.axis];
  }

  bool CanTrySmaller() const {
    return std::ranges::any_of(changed_, [&](const ChangedAxis& axis) {
      return !WantedSize(axis).constant() && axis.old_size >= 4;
    });
  }

  Status InferWith(const auto& size_of) {
    ForgetInferredShapes(graph_);
    for (auto [input, type] : wanted_) {
      for (size_t axis = 0; axis < type.rank().value_or(0); ++axis) {
        // At the place of a changed axis, another input's may have to match it.
        if (uses_stand_ins_ && !(*type.shape)[axis].constant() &&
            std::ranges::count(changed_, axis, &ChangedAxis::axis) == 0)
          (*type.shape)[axis] = kStandInSize;
      }
      for (const ChangedAxis& axis : changed_) {
        if (axis.input == input) (*type.shape)[axis.axis] = size_of(axis);
      }
      graph_.SetType(input, type);
    }
    return InferAllTypes(graph_).status();
  }

  Graph& graph_;
  const std::vector<ChangedAxis>& changed_;
  std::vector<std::pair<ValueId, Type>> wanted_;
  bool uses_stand_ins_ = true;
};

}  // namespace

Status RefuseBakedSizes(Graph& graph, const std::vector<ChangedAxis>& changed,
                        std::vector<std::string>& warnings) {
  SizeTrials trials(graph, changed);
  const StatusOr<SizeFindings> findings = trials.Run();
  trials.Restore();
  GK_RETURN_IF_ERROR(findings.status());
  if (const Status& fault = findings->baked.ok() ? findings->misfit : findings->baked; !fault.ok()) {
    return Invalid("the old size is baked into the {}{}. Export the model anew, or cut that node off",
                   Message(fault), trials.HasOpenAxes() ? " (with sample sizes for the open axes)" : "");
  }
  if (findings->last_followed) {
    warnings.push_back(fmt::format(
        "--input-shape: shapes are unknown past the {}, so the old size may be baked in further on",
        Describe(graph, findings->last_followed)));
  }
  return OkStatus();
}

}  // namespace graphkiln::client
