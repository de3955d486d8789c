// The CUDA C++ for a loop nest's instructions, wherever a mapping puts them. In it, n0 is a parameter, b0 a
// buffer, i0 a loop's index, v0 an instruction's value, x0 its vector in memory, t0 its tile, and a0 an
// accumulator.
#pragma once

#include <span>
#include <string>

#include <fmt/format.h>

#include "core/kernels/targets/cuda/mapping.h"

namespace graphkiln::kernels::cuda {

// As the prelude names it.
std::string DTypeName(DType dtype);
// In the kernel's type for indices.
std::string SizeText(Size size);

class BodyWriter {
 public:
  BodyWriter(const LoopNest& nest, const rows::Schedule& schedule, const Mapping& mapping)
      : nest_(nest), schedule_(schedule), mapping_(mapping) {}

  template <typename... Args>
  void Line(fmt::format_string<Args...> format, Args&&... args) {
    Append(fmt::format(format, std::forward<Args>(args)...));
  }
  std::string Finish() && { return std::move(text_); }

  // The numbers and buffers of `call`.
  void DeclareArguments();
  // A step whose value is one for a row or a column. Gathers need `is_active`, and a store this condition.
  void WriteScalarStep(const rows::Step& step, std::string_view stores_if);
  // For the `lanes` elements from the current indices on: all loads, the arithmetic, and then all stores.
  // `for_each_lane` follows the arithmetic of lane `l`.
  void WriteVectorSteps(std::span<const size_t> steps, int pass, std::span<const std::string> for_each_lane);

  // Of the loops from `first` until just before `end`, together.
  std::string Trips(size_t first, size_t end) const;
  // Of an instruction that has one, at the current indices.
  std::string Pointer(size_t position) const;
  // The reduction's struct in the prelude. Sums of many partial results are wider.
  std::string Reduction(size_t accumulator, bool of_partials = false) const;
  // What a lane adds to it.
  std::string Term(size_t accumulator) const;

 private:
  void Append(std::string_view line);
  bool IsStaged(size_t position) const;
  bool IsInDouble(size_t accumulator) const;
  std::string Expression(const rows::Step& step, bool in_lane) const;
  std::string ResultOfReduction(const rows::Step& step) const;
  size_t Unrounded(size_t value, std::span<const size_t> steps, int pass) const;
  void WriteValue(const rows::Step& step, bool in_lane);
  void MoveVector(std::string_view verb, size_t vector, size_t address);

  const LoopNest& nest_;
  const rows::Schedule& schedule_;
  const Mapping& mapping_;
  std::string text_;
  int depth_ = 0;
};

}  // namespace graphkiln::kernels::cuda
