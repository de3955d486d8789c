#include "core/kernels/targets/cpu/gather_text.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/kernels/targets/cpu/c_text.h"

namespace graphkiln::kernels::cpu {
namespace {

// For each instruction before `end`, whether the lanes of its vector may differ.
std::vector<bool> FindVaryingLanes(const LoopNest& nest, size_t end) {
  std::vector<bool> varies;
  for (const Instruction& instruction : std::span(nest.instructions).first(end)) {
    const bool moves = instruction.index() != nullptr && !instruction.index()->strides.back().Is(0);
    const bool inherits =
        !instruction.ReducesAlong(LoopRole::kInner) &&
        std::ranges::any_of(instruction.operands, [&](size_t operand) { return varies[operand]; });
    varies.push_back(moves || inherits);
  }
  return varies;
}

bool CountsLanes(const Instruction& index) {
  return index.prim == Prim::kPosition && index.index()->strides.back().Is(1);
}

std::string SizeAndStride(const IndexedAxis& axis) { return CSize(axis.size) + ", " + CSize(axis.stride); }

std::string Use(std::string_view function, DType dtype) {
  return fmt::format("USE_{}({}, {})", function, CType(dtype), IsInteger(dtype) ? "I, i64" : "V, f32");
}

}  // namespace

GatherText CGather(const LoopNest& nest, size_t position, const std::function<std::string(size_t)>& element) {
  const Instruction& gather = nest.instructions[position];
  const Address& address = *gather.Get<Address>();
  const auto first_lane = [&](size_t index) {
    return nest.instructions[index].prim == Prim::kPosition ? element(index) : FirstLane(nest, index);
  };
  const std::vector<bool> varies = FindVaryingLanes(nest, position);
  std::string shared = "0";  // The offset from the indices that all lanes share.
  std::vector<std::string> varying;
  std::string window;  // The arguments for the last index that counts the lanes.
  for (size_t axis = 0; axis < address.indexed.size(); ++axis) {
    const size_t index = gather.operands[axis];
    const std::string bounds = SizeAndStride(address.indexed[axis]);
    if (varies[index]) {
      varying.push_back(fmt::format("{{{{v{}}}, {}}}", index, bounds));
    } else {
      shared = fmt::format("locate({}, {}, {})", shared, first_lane(index), bounds);
    }
    if (CountsLanes(nest.instructions[index])) window = first_lane(index) + ", " + bounds;
  }

  const bool fails = gather.prim == Prim::kGather;
  const std::string fallback =
      fails ? fmt::format("{}splat(0)", PrefixFor(gather.dtype)) : fmt::format("v{}", gather.operands.back());
  const std::string pointer = element(position) + " + at";
  const Size stride = address.index.strides.back();
  GatherText found;
  if (varying.empty()) {
    found.expression = CLoad(gather.dtype, pointer, stride);
  } else if (varying.size() == 1 && !window.empty() && stride.Is(0) && !fails) {
    found = {fmt::format("window_{}({}, {}, lanes, {})", CType(gather.dtype), pointer, window, fallback),
             Use("window", gather.dtype)};
  } else {
    found = {fmt::format("pluck_{}({}, {}, lanes, (Axis[]){{{}}}, {}, {}, {})", CType(gather.dtype), pointer,
                         CSize(stride), fmt::join(varying, ", "), varying.size(), fallback,
                         fails ? "job.fault" : "0"),
             Use("pluck", gather.dtype)};
  }
  return {fmt::format("({{ const i64 at = {}; at < 0 ? ({}{}) : {}; }})", shared,
                      fails ? "report(job.fault), " : "", fallback, found.expression),
          found.use};
}

}  // namespace graphkiln::kernels::cpu
