// Makes a loop nest of each kernel node, and has the target compile each distinct source once. The nodes lose
// their bodies, and get what the caller and the planner need.
#include <limits>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/kernels/ir/nest_verifier.h"
#include "core/kernels/ir/queries.h"
#include "core/kernels/ir/strided.h"
#include "core/kernels/passes/nest_building.h"
#include "core/kernels/passes/outlining.h"
#include "core/kernels/passes/passes.h"
#include "core/plan/plan.h"

namespace graphkiln::kernels {
namespace {

constexpr size_t kMostKernels = 4096;

// The most elements that a value in the body can have.
double ElementsAtMost(const Graph& graph, const ValueSizes& sizes, ValueId value) {
  const double estimate = graph.Estimate(Product(ShapeOf(graph, value)));
  if (graph.type(value).strides || !sizes.bytes(value)) return estimate;
  return 8.0 * static_cast<double>(*sizes.bytes(value)) / BitWidth(graph.type(value).dtype);
}

NestExtent ExtentOf(const Graph& graph, const ValueSizes& sizes, const Region& body) {
  NestExtent extent;
  for (const NodeId id : body.nodes) {
    if (!IsFusible(PrimOf(graph, id))) continue;
    const Node& node = graph.node(id);
    extent.points = std::max(extent.points, ElementsAtMost(graph, sizes, node.inputs[0]));
    const Axes axes = IntsOf(node, kAxes);
    if (!axes.empty() && axes.back() + 1 < std::ssize(ShapeOf(graph, node.outputs[0])))
      extent.columns = ElementsAtMost(graph, sizes, node.outputs[0]);
  }
  return extent;
}

// The names of its arithmetic, each once.
std::string OpsIn(const LoopNest& nest) {
  std::vector<std::string_view> names;
  for (const Instruction& instruction : nest.instructions) {
    const std::string_view name = InfoOf(instruction.prim).name;
    if (IsFusible(instruction.prim) && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names.empty() ? "copy" : fmt::to_string(fmt::join(names, " "));
}

double WorkPerPoint(const LoopNest& nest) {
  double work = 0;
  for (const Instruction& instruction : nest.instructions) work += InfoOf(instruction.prim).work;
  return work;
}

int64_t CappedCost(double cost) { return static_cast<int64_t>(std::min<double>(cost, kMaxValueBytes)); }

std::vector<int64_t> OriginsIn(const Graph& graph, const Region& body) {
  std::vector<int64_t> origins;
  for (const NodeId id : body.nodes) {
    if (std::ranges::count(origins, graph.node(id).origin) == 0) origins.push_back(graph.node(id).origin);
  }
  return origins;
}

// A gather may read any element of its table until the kernel ends, which is after every pass that writes.
void KeepTablesToTheEnd(const LoopNest& nest, KernelCode& code) {
  for (const Instruction& instruction : nest.instructions) {
    if (KindOf(instruction.prim) == Kind::kIndexing)
      code.passes[instruction.Get<Address>()->buffer] = std::numeric_limits<int>::max();
  }
}

// Pairs of an output and an input whose memory it can take: each element is read for the last time before it
// is written.
Axes FindOverwrites(const Graph& graph, const Node& node, const Region& body, const KernelCode& code) {
  const Dims offsets = SizesOf(node.attributes, kOffsets);
  const auto is_dense = [&](ValueId buffer, ValueId access) {
    const Strided whole = Strided::Whole(graph, buffer);
    return whole.IsDense() && ProvablyEqual(Product(whole.shape), Product(ShapeOf(graph, access)));
  };
  Axes pairs;
  for (size_t output = 0; output < node.outputs.size(); ++output) {
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (ProvablyAlike(graph.type(body.params[input]), graph.type(body.results[output])) &&
          offsets[input].Is(0) && std::ranges::count(node.inputs, node.inputs[input]) == 1 &&
          code.passes[input] <= code.passes[node.inputs.size() + output] &&
          is_dense(node.inputs[input], body.params[input]) &&
          is_dense(node.outputs[output], body.results[output]))
        pairs.insert(pairs.end(), {static_cast<int64_t>(output), static_cast<int64_t>(input)});
    }
  }
  return pairs;
}

class CodeGenerator {
 public:
  CodeGenerator(Graph& graph, LoweringContext& context)
      : graph_(graph),
        context_(context),
        target_(*context.target),
        sizes_(graph, context.planning.terms.bounds),
        editor_(graph, context) {}

  StatusOr<bool> Run() {
    Status status;
    const bool changed = editor_.Sweep([&](NodeId id) {
      if (status.ok() && PrimOf(graph_, id) == Prim::kKernel) status = Generate(id);
    });
    GK_RETURN_IF_ERROR(status);
    GK_RETURN_IF_ERROR(CompileAll());
    return changed;
  }

 private:
  Status Generate(NodeId id) {
    const Node node = graph_.node(id);
    const Region& body = graph_.region(RegionsOf(node)[0]);
    auto [nest, arguments] = BuildLoopNest(graph_, node);
    GK_RETURN_IF_ERROR(Verify(nest));
    KernelCode code = target_.Generate(nest);
    KeepTablesToTheEnd(nest, code);
    const auto [entry, is_new] = positions_.try_emplace(code.source, kernels_.size());
    const NestExtent extent = ExtentOf(graph_, sizes_, body);
    const std::vector<int64_t> origins = OriginsIn(graph_, body);
    Attributes attributes = {
        {std::string(kKernelAttribute), static_cast<int64_t>(entry->second)},
        {"ops", OpsIn(nest)},
        {std::string(kNumbers), SizesAttribute(arguments)},
        {std::string(kOperationsAttribute), CappedCost(extent.points * WorkPerPoint(nest))},
        {std::string(kScratchAttribute), CappedCost(target_.ScratchBytes(nest, extent))},
        {std::string(kOrigins), origins},
        {std::string(kOverwrites), FindOverwrites(graph_, node, body, code)}};
    if (is_new) {
      Require(kernels_.size() < kMostKernels, "the graph is over the limit of 4,096 distinct kernels");
      kernels_.push_back({std::move(nest), std::move(code)});
      origins_.emplace_back();
    }
    origins_[entry->second].insert(origins.begin(), origins.end());
    graph_.EraseNode(id);
    editor_.Define(Prim::kKernel, node.inputs, node.outputs, std::move(attributes));
    return OkStatus();
  }

  Status CompileAll() {
    const std::string prelude = target_.Prelude() + '\n';
    std::vector<std::string> texts;
    texts.reserve(kernels_.size());
    for (const CompiledKernel& kernel : kernels_) texts.push_back(prelude + kernel.code.source);
    std::vector<StatusOr<std::string>> binaries = context_.compile(texts, target_);
    Status status;
    for (size_t i = 0; i < binaries.size(); ++i) {
      status.Update(binaries[i].status());
      if (binaries[i].ok()) {
        kernels_[i].binary = *std::move(binaries[i]);
      } else {
        context_.kept_origins.merge(origins_[i]);
      }
    }
    if (status.ok()) context_.kernels = std::move(kernels_);
    return status;
  }

  Graph& graph_;
  LoweringContext& context_;
  const Target& target_;
  const ValueSizes sizes_;
  Editor editor_;
  std::vector<CompiledKernel> kernels_;
  std::vector<std::set<uint32_t>> origins_;             // By kernel: the request's nodes that it computes.
  absl::flat_hash_map<std::string, size_t> positions_;  // Of the kernels, by source.
};

}  // namespace

StatusOr<bool> GenerateCode(Graph& graph, LoweringContext& context) {
  return CodeGenerator(graph, context).Run();
}

}  // namespace graphkiln::kernels
