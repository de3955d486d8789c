#include "server/compile_settings.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/digest.h"
#include "core/base/text.h"
#include "core/executable/size_table.h"
#include "core/formats/wire.h"

namespace graphkiln {
namespace {

constexpr int kMaxBounds = 1024;

int64_t AsSigned(uint64_t number, int64_t most) {
  return static_cast<int64_t>(std::min<uint64_t>(number, most));
}

StatusOr<PlanOptions> ReadPlanOptions(const v1::CompileOptions& options) {
  PlanOptions planning{.streams = std::max(options.streams(), 1U), .keeps_order = options.keep_order()};
  if (planning.streams > kMaxStreams)
    return Invalid("{} streams are over the limit of {}", options.streams(), kMaxStreams);
  if (const uint64_t alignment = options.alignment(); alignment > 0) {
    if (!std::has_single_bit(alignment) || alignment > kMaxAlignment)
      return Invalid("the alignment {} is not a power of two up to {}", alignment, kMaxAlignment);
    planning.terms.alignment = static_cast<int64_t>(alignment);
  }
  if (options.has_memory_budget()) planning.memory_budget = AsSigned(options.memory_budget(), INT64_MAX);
  if (const v1::HalfBytes& limits = options.half_limits(); options.has_half_limits()) {
    planning.half_limits = {AsSigned(limits.forward(), kNoLimit), AsSigned(limits.saved(), kNoLimit),
                            AsSigned(limits.backward(), kNoLimit)};
    planning.is_thorough = !options.is_quick();
  }
  if (options.has_saved_share()) planning.saved_share = options.saved_share();
  if (std::isnan(planning.saved_share) || planning.saved_share < 0 || planning.saved_share > 1)
    return Invalid("the saved_share {} is not from 0 to 1", planning.saved_share);
  if (options.reserved_bytes() > kMaxValueBytes)
    return Invalid("reserved_bytes is over the limit of {}", kMaxValueBytes);
  planning.terms.reserved_bytes = static_cast<int64_t>(options.reserved_bytes());
  if (options.bounds_size() > kMaxBounds)
    return Invalid("{} bounds are over the limit of {}", options.bounds_size(), kMaxBounds);
  for (const v1::Bound& bound : options.bounds()) {
    if (!planning.terms.bounds.emplace(bound.symbol(), AsSigned(bound.most(), INT64_MAX)).second)
      return Invalid("the symbol {} has two bounds", Cite(bound.symbol()));
  }
  return planning;
}

}  // namespace

StatusOr<CompileSettings> ReadOptions(const v1::CompileRequest& request) {
  const v1::CompileOptions& options = request.options();
  CompileSettings settings{.executable = request.executable()};
  GK_RETURN_IF_ERROR(At("the executable's options", executable::CheckSizes(settings.executable.sizes())));
  std::vector<std::string> disabled(options.disable().begin(), options.disable().end());
  settings.kernel_pipeline = kernels::ChooseKernelPipeline(disabled);
  if (!options.kernel_target().empty()) {
    GK_ASSIGN_OR_RETURN(settings.kernel_target, kernels::FindTarget(options.kernel_target()));
  }
  if (options.keep_rounding() || settings.kernel_pipeline.passes.empty()) settings.kernel_target = nullptr;
  GK_ASSIGN_OR_RETURN(settings.pipeline,
                      ChoosePipeline({.pipeline = options.pipeline(),
                                      .passes = {options.passes().begin(), options.passes().end()},
                                      .to_fixed_point = options.fixed_point(),
                                      .disabled = std::move(disabled),
                                      .keeps_rounding = options.keep_rounding(),
                                      .target_opset = options.target_opset()}));
  if (options.has_fold_budget()) settings.fold_budget = AsSigned(options.fold_budget(), INT64_MAX);
  GK_ASSIGN_OR_RETURN(settings.planning, ReadPlanOptions(options));
  if (settings.kernel_target != nullptr) settings.planning.costs = settings.kernel_target->costs();
  return settings;
}

std::string DigestOf(const Graph& graph) { return Digest(EncodeGraph(graph)); }

std::string DigestOf(const CompileSettings& settings) {
  const Pipeline& pipeline = settings.pipeline;
  auto disabled = pipeline.options.disabled_rewrites;
  for (const std::string_view rewrite : kClientRewrites) disabled.erase(std::string(rewrite));
  std::string text = fmt::format("{} {} {} {} {} -{}", pipeline.name, pipeline.to_fixed_point,
                                 settings.fold_budget.value_or(-1), pipeline.options.keeps_rounding,
                                 pipeline.options.target_opset, fmt::join(disabled, "-"));
  for (const Pass* pass : pipeline.passes) text.append(" ").append(pass->name);
  if (settings.kernel_target != nullptr) {
    text.append("; ").append(settings.kernel_target->name());
    for (const Pass* pass : settings.kernel_pipeline.passes) text.append(" ").append(pass->name);
  }
  const PlanOptions& planning = settings.planning;
  text += fmt::format("; {} {} {} {} {}", planning.streams, planning.memory_budget.value_or(-1),
                      planning.keeps_order, planning.terms.alignment, planning.terms.reserved_bytes);
  text += fmt::format(" {} {}", planning.saved_share, planning.is_thorough);
  if (const std::optional<HalfBytes>& limits = planning.half_limits)
    text += fmt::format(" ({} {} {})", limits->forward, limits->saved, limits->backward);
  for (const auto& [symbol, most] : planning.terms.bounds) text += fmt::format(" {}={}", Quote(symbol), most);
  return Digest(text + "; " + settings.executable.SerializeAsString());
}

}  // namespace graphkiln
