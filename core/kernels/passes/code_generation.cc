// Compiles each distinct kernel once. Its nodes lose their bodies, and get what the caller and the planner
// need.
#include "core/kernels/ir/queries.h"
#include "core/kernels/ir/strided.h"
#include "core/kernels/passes/outlining.h"
#include "core/kernels/passes/passes.h"
#include "core/kernels/targets/cpu/prelude.h"
#include "core/kernels/targets/cpu/source.h"
#include "core/plan/plan.h"

namespace graphkiln::kernels {
namespace {

constexpr size_t kMostKernels = 4096;

// The most elements that a value in the body can have.
double ElementsAtMost(Graph& graph, const ValueSizes& sizes, ValueId value) {
  const double estimate = graph.Estimate(Product(ShapeOf(graph, value)));
  if (graph.type(value).strides || !sizes.bytes(value)) return estimate;
  return 8.0 * static_cast<double>(*sizes.bytes(value)) / BitWidth(graph.type(value).dtype);
}

Attributes Summarise(Graph& graph, const ValueSizes& sizes, const Region& body, const KernelSource& source) {
  std::string ops;
  double elements = 0;
  double work = 0;
  double columns = 0;
  for (const NodeId id : body.nodes) {
    const Primitive& primitive = InfoOf(PrimOf(graph, id));
    if (!IsFusible(primitive.id)) continue;
    if (ops.find(fmt::format(" {} ", primitive.name)) == std::string::npos)
      ops += fmt::format("{}{} ", ops.empty() ? " " : "", primitive.name);
    const Node& node = graph.node(id);
    work += primitive.work;
    elements = std::max(elements, ElementsAtMost(graph, sizes, node.inputs[0]));
    const Axes axes = IntsOf(node, kAxes);
    if (!axes.empty() && axes.back() + 1 < std::ssize(ShapeOf(graph, node.outputs[0])))
      columns = ElementsAtMost(graph, sizes, node.outputs[0]);
  }
  const double partials = std::min(kMostChunks * columns, elements / kLeastRowsInChunk + columns);
  const auto capped = [](double number) {
    return static_cast<int64_t>(std::min<double>(number, kMaxValueBytes));
  };
  return {{"ops", ops.empty() ? "copy" : ops.substr(1, ops.size() - 2)},
          {"numbers", source.numbers},
          {std::string(kOperationsAttribute), capped(elements * work)},
          {std::string(kScratchAttribute),
           capped(partials * sizeof(double) * static_cast<double>(source.column_accumulators))}};
}

std::vector<int64_t> OriginsIn(const Graph& graph, const Region& body) {
  std::vector<int64_t> origins;
  for (const NodeId id : body.nodes) {
    if (std::ranges::count(origins, graph.node(id).origin) == 0) origins.push_back(graph.node(id).origin);
  }
  return origins;
}

// Pairs of an output and an input whose memory it can take: each element is read for the last time before it
// is written.
Axes FindOverwrites(const Graph& graph, const Node& node, const Region& body, const KernelSource& source) {
  const auto offsets = AttributeOr(node.attributes, kOffsets, std::vector<std::string>());
  const auto is_dense = [&](ValueId buffer, ValueId access) {
    const Strided whole = Strided::Whole(graph, buffer);
    return whole.IsDense() && ProvablyEqual(Product(whole.shape), Product(ShapeOf(graph, access)));
  };
  Axes pairs;
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (ProvablyAlike(graph.type(body.params[input]), graph.type(body.results[output])) &&
          offsets[input] == "0" && std::ranges::count(node.inputs, node.inputs[input]) == 1 &&
          source.passes[input] <= source.passes[node.inputs.size() + output] &&
          is_dense(node.inputs[input], body.params[input]) &&
          is_dense(node.outputs[output], body.results[output]))
        pairs.insert(pairs.end(), {static_cast<int64_t>(output), static_cast<int64_t>(input)});
    }
  }
  return pairs;
}

}  // namespace

StatusOr<bool> GenerateCode(Graph& graph, LoweringContext& context) {
  const ValueSizes sizes(graph, context.bounds);
  std::vector<std::string> sources;
  std::vector<std::vector<uint32_t>> origins;  // By source.
  absl::flat_hash_map<std::string, size_t> indices;
  Editor editor(graph, context);
  const bool changed = editor.Sweep([&](NodeId id) {
    if (PrimOf(graph, id) != Prim::kKernel) return;
    const Node node = graph.node(id);
    const Region& body = graph.region(RegionsOf(node)[0]);
    const KernelSource source = WriteSource(graph, id, *context.target);
    const auto [entry, is_new] = indices.try_emplace(source.text, sources.size());
    if (is_new) {
      Require(sources.size() < kMostKernels, "the graph is over the limit of 4,096 distinct kernels");
      sources.push_back(source.text);
      origins.emplace_back();
    }
    const std::vector<int64_t> own_origins = OriginsIn(graph, body);
    std::ranges::copy(own_origins, std::back_inserter(origins[entry->second]));
    Attributes attributes = Summarise(graph, sizes, body, source);
    attributes.push_back({"origins", own_origins});
    attributes.insert(attributes.begin(), {"library", static_cast<int64_t>(entry->second)});
    attributes.push_back({"overwrites", FindOverwrites(graph, node, body, source)});
    graph.EraseNode(id);
    editor.Define(Prim::kKernel, node.inputs, node.outputs, std::move(attributes));
  });

  Status status;
  std::vector<StatusOr<std::string>> libraries = context.compile(sources, *context.target);
  for (size_t i = 0; i < libraries.size(); ++i) {
    status.Update(libraries[i].status());
    if (libraries[i].ok()) {
      context.libraries.push_back(*std::move(libraries[i]));
      continue;
    }
    context.kept_origins.insert(origins[i].begin(), origins[i].end());
  }
  GK_RETURN_IF_ERROR(status);
  return changed;
}

}  // namespace graphkiln::kernels
