// The passes by name, and the pipelines made of them.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/passes/pass.h"

namespace graphkiln {

inline constexpr std::string_view kDefaultPipeline = "default";
// The name of any pipeline that a request lists pass by pass.
inline constexpr std::string_view kCustomPipeline = "custom";
inline constexpr size_t kMaxListedPasses = 64;

struct Pipeline {
  std::string_view name;
  std::string_view summary;
  std::vector<const Pass*> passes;
  bool to_fixed_point = false;
};

std::span<const Pass> AllPasses();
// The same, as a pipeline lists them.
std::vector<const Pass*> EveryPass();
std::span<const Pipeline> AllPipelines();

struct PipelineChoice {
  std::string pipeline;  // Empty for the default, or when passes are listed.
  std::vector<std::string> passes;
  bool to_fixed_point = false;  // Repeats a pipeline that would otherwise run once.
  std::vector<std::string> disabled_passes;
};

// An unknown name is an error that suggests the nearest one.
StatusOr<Pipeline> ChoosePipeline(const PipelineChoice& choice);

}  // namespace graphkiln
