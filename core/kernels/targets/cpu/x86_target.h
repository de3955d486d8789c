// Kernels for x86-64 processors, as C with vector types.
#pragma once

#include "core/kernels/targets/cpu/c_compiler.h"
#include "core/kernels/targets/target.h"

namespace graphkiln::kernels::cpu {

class X86Target final : public Target {
 public:
  // `level` is one of the x86-64 psABI, as the C compiler's -march knows it. Its vectors hold `lanes` floats.
  X86Target(std::string_view level, int lanes) : level_(level), lanes_(lanes) {}

  std::string_view name() const override { return level_; }
  std::string_view device() const override { return "cpu"; }
  FusionLimits limits() const override;
  CostModel costs() const override { return {}; }
  const Compiler& compiler() const override { return CCompiler(); }

  std::string Prelude() const override;
  KernelCode Generate(const LoopNest& nest, const CallSizes& sizes) const override;

  bool HasTiled(Prim prim) const override { return !IsHeadLoss(prim); }
  KernelCode GenerateTiled(const TiledKernel& kernel) const override;
  double TiledScratchBytes(const TiledKernel& kernel, std::span<const std::vector<double>> shapes,
                           double threads) const override;
  bool HasFasterLibraryFor(DType dtype) const override { return lanes_ == 16 && IsNarrowFloat(dtype); }

 private:
  std::string_view level_;
  int lanes_;
};

}  // namespace graphkiln::kernels::cpu
