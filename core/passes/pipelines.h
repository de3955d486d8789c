// The passes by name, and the pipelines made of them.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/passes/pass.h"

namespace graphkiln {

inline constexpr std::string_view kDefaultPipeline = "default";
inline constexpr std::string_view kQuickPipeline = "quick";
inline constexpr std::string_view kUnguardedPipeline = "unguarded";
inline constexpr std::string_view kCheckPipeline = "check";
// The name of any pipeline that a request lists pass by pass.
inline constexpr std::string_view kCustomPipeline = "custom";
inline constexpr size_t kMaxListedPasses = 64;

// These two need what never travels, so the client does them, for the pipelines that have every pass.
inline constexpr std::string_view kInlineFunctions = "inline_functions";
inline constexpr std::string_view kEqualWeights = "equal_weights";
inline constexpr std::array kClientRewrites = {kInlineFunctions, kEqualWeights};

struct Pipeline {
  std::string_view name;
  std::string_view summary;
  std::vector<const Pass*> passes;
  bool to_fixed_point = false;
  PassOptions options;
};

std::span<const Rewrite> RewritesOf(const Pass& pass);

std::span<const Pass> AllPasses();
// The same, as a pipeline lists them.
std::vector<const Pass*> EveryPass();
std::span<const Pipeline> AllPipelines();

struct PipelineChoice {
  std::string pipeline;  // Empty for the default, or when passes are listed.
  std::vector<std::string> passes;
  bool to_fixed_point = false;        // Repeats a pipeline that would otherwise run once.
  std::vector<std::string> disabled;  // Passes, or single rewrites.
  bool keeps_rounding = false;
  int64_t target_opset = 0;
};

// An unknown name is an error that suggests the nearest one.
StatusOr<Pipeline> ChoosePipeline(const PipelineChoice& choice);

}  // namespace graphkiln
