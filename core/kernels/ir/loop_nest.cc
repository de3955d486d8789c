#include "core/kernels/ir/loop_nest.h"

#include <algorithm>

namespace graphkiln::kernels {

const AffineIndex* Instruction::index() const {
  const auto* address = Get<Address>();
  return address ? &address->index : Get<AffineIndex>();
}

size_t LoopNest::FirstLoop(LoopRole role) const {
  return std::ranges::count_if(loops, [&](const NestLoop& loop) { return loop.role < role; });
}

const AffineIndex& LoopNest::IndexInto(size_t buffer) const {
  const auto access = std::ranges::find_if(instructions, [&](const Instruction& instruction) {
    return instruction.Has<Address>() && instruction.Get<Address>()->buffer == buffer;
  });
  return *access->index();
}

}  // namespace graphkiln::kernels
