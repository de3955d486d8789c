#include "core/passes/pipelines.h"

#include <algorithm>
#include <array>

#include "core/base/text.h"

namespace graphkiln {
namespace {

// In the order of the default pipeline.
constexpr auto kPasses = std::to_array<Pass>({
    // First, since most conditions below are about types, and so that a bad model is refused whole.
    {"shape_inference", "Finds types and shapes, and refuses impossible ones", InferShapes},
    // Before folding, which must know a weight's last reader to see that a fold costs no space.
    {"dead_code", "Removes nodes and constants that nothing needs", RemoveDeadCode},
    // These four also come before folding, which would otherwise store copies of shared weights.
    {"noop_removal", "Removes nodes that give an input back", RemoveNoOps},
    {"algebra", "Removes x*1, x-0, -(-x) and their like", SimplifyAlgebra},
    {"view_chains", "Merges views with the same shape and strides over the same memory", MergeViewChains},
    {"common_subexpressions", "Merges equal constants and equal pure nodes", MergeCommonSubexpressions},
    {"constant_folding", "Computes what depends on no input, within a size budget", FoldConstants},
    // The rest need constants that exporters leave as computations: conditions, biases and shapes.
    {"constant_branches", "Replaces an If by the branch that it always takes", InlineConstantBranches},
    {"batchnorm_into_conv", "Folds BatchNormalization into the Conv before it", FoldBatchNormIntoConv},
    {"reshape_chains", "Joins reshapes, and makes their targets literal", ShortenReshapeChains},
    {"transpose_chains", "Joins and cancels transposes", ShortenTransposeChains},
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

}  // namespace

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
      Pipeline{"quick", "Every pass, once", EveryPass()},
      Pipeline{"cleanup", "Removes what is redundant and computes nothing",
               *FindPasses({"shape_inference", "dead_code", "noop_removal", "algebra", "view_chains",
                            "common_subexpressions"}),
               true},
      Pipeline{"check", "Checks the graph and changes no node", *FindPasses({"shape_inference"})},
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
  GK_ASSIGN_OR_RETURN(const std::vector<const Pass*> disabled, FindPasses(choice.disabled_passes));
  for (const Pass* pass : disabled) std::erase(pipeline.passes, pass);
  return pipeline;
}

}  // namespace graphkiln
