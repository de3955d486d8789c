// The C of the tiled kernels, which is in the folder `tiled`. Each is called as emitter.h says.
#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include "core/kernels/targets/cpu/c_text.h"
#include "core/kernels/targets/cpu/x86_target.h"

namespace graphkiln::kernels::cpu {
namespace {

// A constant for each file, such as kTilesText.
#include "tiled_texts.inc"

std::string BodyOf(Prim prim) {
  switch (prim) {
    case Prim::kAttention: return fmt::format("{}{}", kAttentionText, kAttentionForwardText);
    case Prim::kAttentionBackward: return fmt::format("{}{}", kAttentionText, kAttentionBackwardText);
    case Prim::kDepthwiseBackward: return std::string(kDepthwiseBackwardText);
    default: return std::string(kProductText);
  }
}

}  // namespace

// Each tensor's name, in capitals, is a macro for its position.
KernelCode X86Target::GenerateTiled(const TiledKernel& kernel) const {
  std::string text = fmt::format("#define TENSORS {}\n", kernel.tensors.size());
  for (size_t position = 0; const TiledKernel::Tensor& tensor : kernel.tensors) {
    text += fmt::format("#define {0} {1}\n#define {0}_TYPE {2}\n", absl::AsciiStrToUpper(tensor.name),
                        position++, CType(tensor.dtype));
  }
  for (const auto& [name, value] : kernel.flags)
    text += fmt::format("#define {} {}\n", absl::AsciiStrToUpper(name), value);
  if (std::ranges::count(kernel.tensors, DType::kF16, &TiledKernel::Tensor::dtype) > 0) text += "USE_f16\n";
  return {fmt::format("{}{}{}", text, kTilesText, BodyOf(kernel.prim))};
}

// As the kernels allocate it, with the most that they pad a row.
double X86Target::TiledScratchBytes(const TiledKernel& kernel, std::span<const std::vector<double>> shapes,
                                    double threads) const {
  constexpr double kPadding = 64;
  constexpr double kBlock = 48;
  if (kernel.prim == Prim::kProduct)
    return sizeof(float) * threads * 400 * (std::min(shapes[1][1], 768.0) + 2 * kPadding);
  if (kernel.prim == Prim::kDepthwiseBackward) {
    const std::vector<double>& weight = shapes[2];
    return sizeof(float) * (1 + shapes[0][0]) * (weight[0] + kPadding) * weight[2] * weight[3];
  }
  const auto& [query, value] = std::tie(shapes[0], shapes[2]);
  const double keys = value[2] + kPadding;
  const double features = std::max(query[3], value[3]) + kPadding;
  if (kernel.prim == Prim::kAttention)
    return sizeof(float) * threads * (2 * keys * features + kBlock * (keys + 2 * features));
  return sizeof(float) * std::min(threads, value[0] * value[1]) *
         (5 * keys * features + kBlock * (2 * keys + 3 * features));
}

}  // namespace graphkiln::kernels::cpu
