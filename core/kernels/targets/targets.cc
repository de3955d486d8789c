// The one table of targets.
#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/text.h"
#include "core/kernels/targets/cpu/x86_target.h"
#include "core/kernels/targets/target.h"

namespace graphkiln::kernels {

std::span<const Target* const> AllTargets() {
  static const cpu::X86Target kPortable("x86-64", 4);
  static const cpu::X86Target kAvx2("x86-64-v3", 8);
  static const cpu::X86Target kAvx512("x86-64-v4", 16);
  static const auto kTargets = std::to_array<const Target*>({&kPortable, &kAvx2, &kAvx512});
  return kTargets;
}

std::string ListTargets(std::string_view conjunction) {
  std::vector<std::string_view> names;
  for (const Target* target : AllTargets()) names.push_back(target->name());
  return fmt::format("{} {} {}", fmt::join(names.begin(), names.end() - 1, ", "), conjunction, names.back());
}

StatusOr<const Target*> FindTarget(std::string_view name) {
  for (const Target* target : AllTargets()) {
    if (target->name() == name) return target;
  }
  return Invalid("the kernel target {} is none of {}", Cite(name), ListTargets("and"));
}

}  // namespace graphkiln::kernels
