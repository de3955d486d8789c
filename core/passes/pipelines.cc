#include "core/passes/pipelines.h"

#include <algorithm>
#include <array>

#include "core/base/text.h"
#include "core/ops/standard_ops.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln {
namespace {

constexpr std::string_view kUpgradePass = "opset_upgrade";

constexpr Pass Family(std::string_view name, std::string_view summary, decltype(Pass::rewrites) family,
                      bool waits = false) {
  return {name, summary, nullptr, family, waits};
}

// In the order of the default pipeline.
constexpr auto kPasses = std::to_array<Pass>({
    // First, since most conditions below are about types, and so that a bad model is refused whole.
    {"shape_inference", "Finds types and shapes, and refuses impossible ones", InferShapes},
    // Before folding, which must know a weight's last reader to see that a fold costs no space.
    {"dead_code", "Removes nodes and constants that nothing needs", RemoveDeadCode},
    // These four also come before folding, which would otherwise store copies of shared weights.
    Family("noop_removal", "Removes nodes that give an input back", rewrites::NoOps),
    Family("algebra", "Removes x*1, x-0, -(-x) and their like", rewrites::Algebra),
    {"view_chains", "Merges views with the same shape and strides over the same memory", MergeViewChains},
    {"common_subexpressions", "Merges equal constants and equal pure nodes", MergeCommonSubexpressions},
    {"constant_folding", "Computes what depends on no input, within a size budget", FoldConstants},
    // The rest need constants that exporters leave as computations: conditions, biases and shapes.
    {"constant_branches", "Replaces an If by the branch that it always takes", InlineConstantBranches},
    {kUpgradePass, "Raises the opset to the one that was asked for", UpgradeOpset},
    Family("sequences", "Removes sequences whose members are known", rewrites::Sequences),
    Family("cast_chains", "Joins casts", rewrites::CastChains),
    // Literal targets go first, so that no shape is rebuilt only to be dropped.
    Family("reshape_chains", "Joins reshapes, and makes their targets literal", rewrites::ReshapeChains),
    Family("shape_values", "Computes each size once", rewrites::ShapeValues),
    // Before the rest, which would take their patterns apart.
    Family("fusions", "Finds norms and activations that have an op of their own", rewrites::Fusions),
    Family("attention_fusions", "Finds attention and rotary embeddings", rewrites::AttentionFusions),
    Family("slice_chains", "Joins Slice, Concat, Split and Gather", rewrites::SliceChains),
    Family("expand_chains", "Joins Expand and Pad with what is around them", rewrites::ExpandChains),
    Family("transpose_chains", "Joins, moves and cancels transposes", rewrites::TransposeChains),
    Family("layer_folding", "Folds scales, biases and BatchNormalization into layers",
           rewrites::LayerFolding),
    // Nothing can be folded into one part of a merged layer, so this waits for all the others.
    Family("sibling_merging", "Merges matrix products of one input", rewrites::Siblings, true),
});

template <typename Named>
StatusOr<const Named*> FindByName(std::span<const Named> items, std::string_view noun,
                                  std::string_view name) {
  std::vector<std::string_view> names;
  for (const Named& item : items) {
    if (item.name == name) return &item;
    names.push_back(item.name);
  }
  return Invalid("there is no {} named {}; did you mean {}?", noun, Cite(name), Quote(Nearest(name, names)));
}

StatusOr<std::vector<const Pass*>> FindPasses(const std::vector<std::string>& names) {
  if (names.size() > kMaxListedPasses)
    return Invalid("{} passes are listed, over the limit of {}", names.size(), kMaxListedPasses);
  std::vector<const Pass*> passes;
  for (const std::string& name : names) {
    GK_ASSIGN_OR_RETURN(const Pass* pass, FindByName(AllPasses(), "pass", name));
    passes.push_back(pass);
  }
  return passes;
}

Status Disable(const std::string& name, Pipeline& pipeline) {
  std::vector<std::string_view> names(kClientRewrites.begin(), kClientRewrites.end());
  for (const Pass& pass : kPasses) {
    if (pass.name == name) {
      std::erase(pipeline.passes, &pass);
      return OkStatus();
    }
    names.push_back(pass.name);
    for (const Rewrite& rewrite : RewritesOf(pass)) names.push_back(rewrite.name);
  }
  if (std::ranges::count(names, name) == 0)
    return Invalid("there is no pass or rewrite named {}; did you mean {}?", Cite(name),
                   Quote(Nearest(name, names)));
  pipeline.options.disabled_rewrites.insert(name);
  return OkStatus();
}

}  // namespace

std::span<const Rewrite> RewritesOf(const Pass& pass) {
  return pass.rewrites != nullptr ? pass.rewrites() : std::span<const Rewrite>();
}

std::span<const Pass> AllPasses() { return kPasses; }

std::vector<const Pass*> EveryPass() {
  std::vector<const Pass*> passes;
  passes.reserve(kPasses.size());
  for (const Pass& pass : kPasses) passes.push_back(&pass);
  return passes;
}

std::span<const Pipeline> AllPipelines() {
  static const std::array kPipelines = {
      Pipeline{kDefaultPipeline, "Every pass, until nothing changes", EveryPass(), true},
      Pipeline{kQuickPipeline, "Every pass, once", EveryPass()},
      Pipeline{kUnguardedPipeline,
               "As default, and fuses where ONNX Runtime is not right for every input",
               EveryPass(),
               true,
               {.is_unguarded = true}},
      Pipeline{"cleanup", "Removes what is redundant and computes nothing",
               *FindPasses({"shape_inference", "dead_code", "noop_removal", "algebra", "view_chains",
                            "common_subexpressions"}),
               true},
      Pipeline{kCheckPipeline, "Checks the graph and changes no node", *FindPasses({"shape_inference"})},
  };
  return kPipelines;
}

StatusOr<Pipeline> ChoosePipeline(const PipelineChoice& choice) {
  Pipeline pipeline{.name = kCustomPipeline};
  if (choice.passes.empty()) {
    const std::string_view name = choice.pipeline.empty() ? kDefaultPipeline : choice.pipeline;
    GK_ASSIGN_OR_RETURN(const Pipeline* named, FindByName(AllPipelines(), "pipeline", name));
    pipeline = *named;
  } else if (choice.pipeline.empty()) {
    GK_ASSIGN_OR_RETURN(pipeline.passes, FindPasses(choice.passes));
  } else {
    return Invalid("name a pipeline or list passes, not both");
  }
  pipeline.to_fixed_point |= choice.to_fixed_point;
  pipeline.options.keeps_rounding = choice.keeps_rounding;
  pipeline.options.target_opset = choice.target_opset;
  for (const std::string& name : choice.disabled) GK_RETURN_IF_ERROR(Disable(name, pipeline));
  if (choice.target_opset == 0) return pipeline;
  if (choice.target_opset < kFirstOnnxOpset || choice.target_opset > kLastOnnxOpset)
    return Invalid("the target opset {} is outside {} to {}", choice.target_opset, kFirstOnnxOpset,
                   kLastOnnxOpset);
  if (std::ranges::count(pipeline.passes, kUpgradePass, &Pass::name) == 0)
    pipeline.passes.push_back(*FindByName(AllPasses(), "pass", kUpgradePass));
  return pipeline;
}

}  // namespace graphkiln
