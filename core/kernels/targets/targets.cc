// The one table of targets.
#include <array>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/base/text.h"
#include "core/kernels/targets/cpu/x86_target.h"
#include "core/kernels/targets/cuda/cuda_target.h"
#include "core/kernels/targets/target.h"

namespace graphkiln::kernels {

std::span<const Target* const> AllTargets() {
  static const cpu::X86Target kPortable("x86-64", 4);
  static const cpu::X86Target kAvx2("x86-64-v3", 8);
  static const cpu::X86Target kAvx512("x86-64-v4", 16);
  // Some four fifths of the rates that NVIDIA states for the A100, the H100 and the B200.
  static const cuda::CudaTarget kAmpere("sm_80", {.bytes = 1600, .products = 125'000, .arithmetic = 7800});
  static const cuda::CudaTarget kHopper("sm_90", {.bytes = 2700, .products = 390'000, .arithmetic = 27'000});
  static const cuda::CudaTarget kBlackwell("sm_100",
                                           {.bytes = 6200, .products = 900'000, .arithmetic = 30'000});
  static const auto kTargets =
      std::to_array<const Target*>({&kPortable, &kAvx2, &kAvx512, &kAmpere, &kHopper, &kBlackwell});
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
