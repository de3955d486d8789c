// The processors that kernels are made for.
#pragma once

#include <array>
#include <string_view>

namespace graphkiln::kernels {

struct Target {
  std::string_view name;  // A level of the x86-64 psABI, as the C compiler's -march knows it.
  int lanes = 0;          // Floats in a vector.
};

// The first is portable C. The others are for AVX2 and AVX-512.
inline constexpr auto kTargets = std::to_array<Target>({{"x86-64", 4}, {"x86-64-v3", 8}, {"x86-64-v4", 16}});

}  // namespace graphkiln::kernels
