#include "core/kernels/pipeline.h"

#include "core/base/text.h"
#include "core/ir/search.h"
#include "core/kernels/ir/primitives.h"
#include "core/kernels/passes/home_device.h"

namespace graphkiln::kernels {
namespace {

// Only MakeKernels runs these passes, so the context is its own.
template <auto kRun>
StatusOr<bool> Caught(Graph& graph, PassContext& context) {
  try {
    return kRun(graph, static_cast<LoweringContext&>(context));
  } catch (const Unsupported& reason) {
    return absl::UnimplementedError(reason.what());
  }
}

struct KernelPass {
  Pass pass;
  bool is_optional = false;
};

constexpr auto kKernelPasses = std::to_array<KernelPass>({
    {{"expansion", "Expands ATen ops into primitives", Caught<LowerOps>}},
    // These three match on what is computed, before layouts add copies.
    {{"attention", "Hands attention and its gradients to tiled kernels", Caught<FuseAttention>}, true},
    {{"head_loss", "Joins a product that gives logits with their loss, so that they are never held whole",
      Caught<FuseHeadAndLoss>},
     true},
    {{"product_merging", "Merges matrix products of one input with several weights", Caught<MergeProducts>},
     true},
    {{"row_slicing", "Runs an MLP on one slice of the batch at a time, if a memory budget needs that",
      Caught<SliceRows>},
     true},
    {{"layouts", "Chooses each tensor's strides, and channels last for convolutions", Caught<ChooseLayouts>}},
    // After layouts, so that it sees every copy. Before clustering, so that what it repeats is fused.
    {{"fused_recomputation", "Repeats in backward kernels what costs more to save",
      Caught<RecomputeInKernels>},
     true},
    {{"clustering", "Joins primitives into kernels", Caught<FormClusters>}},
    {{"code_generation", "Compiles each distinct kernel once", Caught<GenerateCode>}},
    // After code generation, since only a schedule says when each element is read.
    {{"in_place_stores", "Lets kernels store straight into the inputs that they update",
      Caught<StoreInPlace>},
     true},
});

}  // namespace

const Pipeline& KernelPipeline() {
  static const Pipeline kPipeline = [] {
    Pipeline pipeline{"kernels", "Fuses ATen ops into native code"};
    for (const KernelPass& entry : kKernelPasses) pipeline.passes.push_back(&entry.pass);
    return pipeline;
  }();
  return kPipeline;
}

Pipeline ChooseKernelPipeline(std::vector<std::string>& disabled) {
  Pipeline pipeline = KernelPipeline();
  for (const KernelPass& entry : kKernelPasses) {
    if (std::erase(disabled, entry.pass.name) == 0) continue;
    std::erase_if(pipeline.passes,
                  [&](const Pass* pass) { return pass == &entry.pass || !entry.is_optional; });
  }
  return pipeline;
}

// The planner chose by an estimate of the peak, which may have been too low. Slices come next, since they
// take time. Last, the planner does not foresee that clustering joins a repeated formula with its neighbours,
// into a kernel that holds all their operands at once.
bool PrepareLeanerKernels(Pipeline& pipeline, LoweringContext& context) {
  if (std::exchange(context.could_be_leaner, false)) {
    context.planning.memory_budget = 0;
    return true;
  }
  if (std::exchange(context.could_slice_rows, false)) {
    context.slices_rows = true;
    return true;
  }
  return std::erase_if(pipeline.passes,
                       [](const Pass* pass) { return pass->run == Caught<RecomputeInKernels>; }) > 0;
}

StatusOr<bool> CanFuse(const Graph& graph) {
  bool has_aten = false;
  bool has_bodies = false;
  for (const NodeId id : AllNodes(graph)) {
    if (graph.op(id).domain == kDomain)
      return Invalid("{}: with a kernel target, the domain {} is the server's", Describe(graph, id),
                     Quote(kDomain));
    for (const Attribute& attribute : graph.node(id).attributes) {
      if (attribute.name == kChannelsLastAttribute || attribute.name == kFollowsAttribute)
        return Invalid("{}: the attribute {} is the server's", Describe(graph, id), Cite(attribute.name));
    }
    has_aten |= graph.op(id).domain == "aten";
    has_bodies |= graph.node(id).region != kMainRegion;
  }
  return has_aten && !has_bodies;
}

Status MakeKernels(const Pipeline& pipeline, Graph& graph, LoweringContext& context,
                   std::span<PassObserver* const> observers) {
  context.kernels.clear();
  graph.SetSizeHints(context.planning.terms.bounds);
  const std::string home = FindHomeDevice(graph, *context.target);
  HideHomeDevice(graph, home);
  GK_RETURN_IF_ERROR(RunPipeline(pipeline, graph, context, observers).status());
  RestoreHomeDevice(graph, home);
  return OkStatus();
}

std::map<std::pair<std::string, std::string>, uint32_t> CountUnfused(const Graph& graph) {
  std::map<std::pair<std::string, std::string>, uint32_t> counts;
  for (const NodeId id : AllNodes(graph)) {
    if (const auto* reason = FindAttribute<std::string>(graph.node(id).attributes, kUnfusedAttribute))
      ++counts[{graph.op(id).qualified_name(), AsUtf8(*reason)}];
  }
  return counts;
}

}  // namespace graphkiln::kernels
