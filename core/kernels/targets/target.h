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
  double logits_in_tile = 0;   // What the job's head and loss take at a time.
  bool checks_logits = false;  // The job can tell, with no wait for a device, that it has not changed them.
};

// The product of the factors, each in so many parts, and that in parts of `divisor`. All round up.
struct Count {
  struct Factor {
    Size size;
    int64_t part = 1;
  };

  std::vector<Factor> factors;
  int64_t divisor = 1;
};

// How a GPU's kernel is launched.
struct Grid {
  int threads = 0;            // Of a block.
  std::vector<Count> stages;  // The blocks of each launch that one call takes.
  std::optional<Count> scratch_bytes;
  size_t most_calls = 1;  // That one launch can serve.
};

struct KernelCode {
  std::string source;  // Without the prelude. It has nothing of the request but numeric constants.
  // A kernel may pass over a row several times, and each pass reads an element before it writes it. By
  // buffer: the last pass that reads an input, or the first that writes an output.
  std::vector<int> passes;
  std::vector<int64_t> settings;  // Numbers that this call gives after the nest's.
  double scratch_bytes = 0;       // What it takes while it runs, beside its buffers.
  std::optional<Grid> grid;       // The source decides it.
};

// What is known of one call of a kernel.
struct CallSizes {
  struct Number {
    double estimate = 0;
    bool is_constant = false;
  };

  double Estimate(Size size) const {
    return size.is_parameter ? numbers[size.value].estimate : static_cast<double>(size.value);
  }
  bool IsConstant(Size size) const { return !size.is_parameter || numbers[size.value].is_constant; }

  // These two are the most that they can be.
  double points = 0;   // The product of all loops' sizes.
  double columns = 0;  // The results of one reduction across rows, or 0 if there is none.
  std::vector<Number> numbers;
  bool is_one_of_many = false;  // As an optimiser makes for its parameters.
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
  virtual KernelCode Generate(const LoopNest& nest, const CallSizes& sizes) const = 0;

  // Whether it has a kernel of its own for that op. Otherwise PyTorch's libraries and loop nests serve.
  virtual bool HasTiled(Prim prim) const = 0;
  virtual KernelCode GenerateTiled(const TiledKernel& kernel) const = 0;
  // `shapes` has the most that each of its tensors' sizes can be.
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
