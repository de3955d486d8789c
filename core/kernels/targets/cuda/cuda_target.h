// Kernels for NVIDIA GPUs, as CUDA C++.
#pragma once

#include "core/kernels/targets/cuda/nvrtc.h"
#include "core/kernels/targets/target.h"

namespace graphkiln::kernels::cuda {

class CudaTarget final : public Target {
 public:
  // In a nanosecond, of that architecture's GPU for data centres.
  struct Rates {
    double bytes = 0;
    double products = 0;    // Multiply-adds of narrow floats, on its tensor cores.
    double arithmetic = 0;  // Those of f32, on its other cores.
  };

  // `architecture` is as NVRTC knows it.
  CudaTarget(std::string_view architecture, Rates rates) : architecture_(architecture), rates_(rates) {}

  std::string_view name() const override { return architecture_; }
  std::string_view device() const override { return "cuda"; }
  FusionLimits limits() const override;
  CostModel costs() const override;
  const Compiler& compiler() const override { return Nvrtc(); }

  std::string Prelude() const override;
  KernelCode Generate(const LoopNest& nest, const CallSizes& sizes) const override;

  bool HasTiled(Prim prim) const override { return IsHeadLoss(prim); }
  KernelCode GenerateTiled(const TiledKernel& kernel) const override;
  double TiledScratchBytes(const TiledKernel& /*kernel*/, std::span<const std::vector<double>> /*shapes*/,
                           double /*threads*/) const override {
    return 0;
  }
  bool HasFasterLibraryFor(DType /*dtype*/) const override { return true; }

 private:
  std::string_view architecture_;
  Rates rates_;
};

}  // namespace graphkiln::kernels::cuda
