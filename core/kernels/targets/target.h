// A kind of processor that kernels are made for. The passes and the server know a target only through this
// interface, and targets.cc lists those that there are.
#pragma once

#include <span>

#include "core/kernels/ir/loop_nest.h"
#include "core/kernels/ir/tiled.h"
#include "core/kernels/targets/compiler.h"
#include "core/plan/costs.h"

namespace graphkiln::kernels {

// What guides the joining of primitives into a kernel, and the order of its loops.
struct FusionLimits {
  size_t most_primitives = 0;  // Past this, a kernel spills its registers.
  size_t most_streams = 0;     // Of tensors that one kernel walks through in memory.
  double widest_vector = 0;    // In elements. A longer loop is no better as the innermost one.
  double short_loop = 0;       // A loop up to this long becomes part of the row, and does not count rows.
};

struct KernelCode {
  std::string source;  // Without the prelude. It has nothing of the request but numeric constants.
  // A kernel may pass over a row several times, and each pass reads an element before it writes it. By
  // buffer: the last pass that reads an input, or the first that writes an output.
  std::vector<int> passes;
};

// The most that one call of a kernel covers.
struct NestExtent {
  double points = 0;   // The product of all loops' sizes.
  double columns = 0;  // The results of one reduction across rows, or 0 if there is none.
};

// Thread-safe. Each nest that it is given has passed the verifier.
class Target {
 public:
  virtual ~Target() = default;

  // As a request's kernel_target gives it.
  virtual std::string_view name() const = 0;
  // The kind of device whose tensors its kernels take, as PyTorch names it.
  virtual std::string_view device() const = 0;
  virtual FusionLimits limits() const = 0;
  virtual CostModel costs() const = 0;
  virtual const Compiler& compiler() const = 0;

  // The text that the compiler reads before each kernel's source.
  virtual std::string Prelude() const = 0;
  // Schedules the nest, and writes its source.
  virtual KernelCode Generate(const LoopNest& nest) const = 0;
  // The memory that a call takes while it runs, beside its buffers.
  virtual double ScratchBytes(const LoopNest& nest, const NestExtent& extent) const = 0;

  // The same two for a tiled op, without the prelude. `shapes` has the most that each of its tensors' sizes
  // can be.
  virtual std::string TiledSource(const TiledKernel& kernel) const = 0;
  virtual double TiledScratchBytes(const TiledKernel& kernel, std::span<const std::vector<double>> shapes,
                                   double threads) const = 0;
  // Whether its processors may have instructions for products of that type, which only PyTorch's libraries
  // use.
  virtual bool HasFasterLibraryFor(DType dtype) const = 0;
};

std::span<const Target* const> AllTargets();
// Their names for a message, with `conjunction` before the last.
std::string ListTargets(std::string_view conjunction);
StatusOr<const Target*> FindTarget(std::string_view name);

}  // namespace graphkiln::kernels
