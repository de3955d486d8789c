#include "client/cpp/interface.h"

#include <algorithm>

#include "client/cpp/baked_sizes.h"
#include "client/cpp/cuts.h"
#include "client/cpp/input_shapes.h"
#include "core/base/text.h"

namespace graphkiln::client {
namespace {

// The types that a caller states for its own ops cannot be found again for other inputs.
Status RequireInferableTypes(const Graph& graph) {
  return graph.has_stated_traits() ? Invalid("this needs a graph of ONNX's ops") : OkStatus();
}

Status Resize(Graph& graph, const std::vector<std::string>& shapes, InterfaceChange& change,
              std::vector<std::string>& warnings) {
  if (shapes.empty()) return OkStatus();
  const std::vector<ValueId>& inputs = graph.region(kMainRegion).params;
  std::vector<Dims> declared;
  declared.reserve(inputs.size());
  for (const ValueId input : inputs) declared.push_back(graph.type(input).shape.value_or(Dims()));
  GK_RETURN_IF_ERROR(SetInputShapes(graph, shapes));
  std::vector<ChangedAxis> changed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; axis < declared[i].size(); ++axis) {
      const std::optional<int64_t> size = declared[i][axis].constant();
      if (size && !(*graph.type(inputs[i]).shape)[axis].Is(*size))
        changed.push_back({inputs[i], axis, *size});
    }
  }
  if (changed.empty()) return OkStatus();
  change.changes_fixed_sizes = true;
  GK_RETURN_IF_ERROR(At("--input-shape", RequireInferableTypes(graph)));
  GK_RETURN_IF_ERROR(EraseWhatResultsDoNotNeed(graph));
  return At("--input-shape", RefuseBakedSizes(graph, changed, warnings));
}

Status RequireRanks(const Graph& graph, const std::vector<std::string>& new_inputs) {
  for (const ValueId input : graph.region(kMainRegion).params) {
    if (!graph.type(input).shape && std::ranges::count(new_inputs, graph.name(input)) > 0)
      return Invalid("the shape of {} is unknown; give it with --input-shape", Cite(graph.name(input)));
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::vector<std::string>> ApplyInterface(const FileOptions& options, Model& model) {
  std::vector<std::string> warnings;
  if (!ChangesInterface(options)) return warnings;
  Graph& graph = model.graph;
  InterfaceChange change{options.outputs, !options.inputs.empty()};
  const size_t outputs =
      model.envelope ? OutputCount(model.envelope) : graph.region(kMainRegion).results.size();
  if (!options.outputs.empty())
    GK_RETURN_IF_ERROR(At("--outputs", ChooseResults(graph, options.outputs, outputs)));

  // The shapes of the earlier inputs come before the cut, since they decide those of the new ones.
  std::vector<std::string> new_inputs = options.inputs;
  for (const ValueId input : graph.region(kMainRegion).params) std::erase(new_inputs, graph.name(input));
  std::vector<std::string> before_cut;
  std::vector<std::string> after_cut;
  for (const std::string& shape : options.input_shapes)
    (std::ranges::count(new_inputs, SubjectOfShape(shape)) > 0 ? after_cut : before_cut).push_back(shape);
  GK_RETURN_IF_ERROR(Resize(graph, before_cut, change, warnings));
  if (change.has_new_inputs) {
    GK_RETURN_IF_ERROR(At("--inputs", RequireInferableTypes(graph)));
    GK_RETURN_IF_ERROR(At("--inputs", ChooseInputs(graph, options.inputs)));
    GK_RETURN_IF_ERROR(Resize(graph, after_cut, change, warnings));
    GK_RETURN_IF_ERROR(At("--inputs", RequireRanks(graph, new_inputs)));
  }
  if (model.envelope) ChangeInterface(model.envelope, graph, change);
  return warnings;
}

}  // namespace graphkiln::client
