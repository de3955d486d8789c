#include "core/kernels/ir/nest_verifier.h"

#include <algorithm>

namespace graphkiln::kernels {
namespace {

size_t CountIndices(const Instruction& instruction) {
  return instruction.Has<Address>() ? instruction.Get<Address>()->indexed.size() : 0;
}

bool HasFittingImmediate(const Instruction& instruction) {
  switch (instruction.prim) {
    case Prim::kScalar:
      return IsInteger(instruction.dtype) ? instruction.Has<int64_t>() : instruction.Has<double>();
    case Prim::kSize: return instruction.Has<Size>();
    case Prim::kPosition: return instruction.Has<AffineIndex>();
    case Prim::kLoad:
    case Prim::kStore: return instruction.Has<Address>() && CountIndices(instruction) == 0;
    case Prim::kGather:
    case Prim::kGatherOr: return CountIndices(instruction) > 0;
    default:
      if (KindOf(instruction.prim) == Kind::kElementwise) return instruction.Has<std::monostate>();
      return KindOf(instruction.prim) == Kind::kReduction &&
             (instruction.ReducesAlong(LoopRole::kInner) || instruction.ReducesAlong(LoopRole::kOuter));
  }
}

// Arithmetic gives the widest type of its kind, and only a copy narrows that.
DType ResultOf(Prim prim, bool of_integers) {
  if (IsComparison(prim)) return DType::kBool;
  return of_integers ? DType::kI64 : DType::kF32;
}

class NestVerifier {
 public:
  explicit NestVerifier(const LoopNest& nest) : nest_(nest), accesses_(nest.buffers.size()) {}

  Status Run() {
    GK_RETURN_IF_ERROR(CheckLoops());
    for (size_t position = 0; position < nest_.instructions.size(); ++position) {
      if (const Status status = CheckInstruction(position); !status.ok())
        return At(fmt::format("instruction {}", position), status);
    }
    return CheckBuffers();
  }

 private:
  Status CheckSize(Size size) const {
    if (size.Is(0) || size.Is(1)) return OkStatus();
    if (!size.is_parameter) return Internal("the size {} must be a parameter", size.value);
    if (size.value < 0 || std::cmp_greater_equal(size.value, nest_.parameter_count))
      return Internal("there is no parameter {}", size.value);
    return OkStatus();
  }

  Status CheckLoops() const {
    if (!std::ranges::is_sorted(nest_.loops, {}, &NestLoop::role))
      return Internal("the loops are not in the order batch, outer, inner");
    if (nest_.FirstLoop(LoopRole::kInner) == nest_.loops.size()) return Internal("there is no inner loop");
    for (const NestLoop& loop : nest_.loops) GK_RETURN_IF_ERROR(CheckSize(loop.size));
    return OkStatus();
  }

  Status CheckBuffers() const {
    if (!std::ranges::is_sorted(nest_.buffers, {}, &NestBuffer::is_written))
      return Internal("an input comes after an output");
    for (size_t buffer = 0; buffer < accesses_.size(); ++buffer) {
      if (accesses_[buffer] != 1)
        return Internal("buffer {} has {} loads and stores, and not one", buffer, accesses_[buffer]);
    }
    return OkStatus();
  }

  Status CheckInstruction(size_t position) {
    const Instruction& instruction = nest_.instructions[position];
    const std::string_view name = InfoOf(instruction.prim).name;
    if (!HasFittingImmediate(instruction)) return Internal("a nest has no such form of \"{}\"", name);
    if (!(instruction.prim == Prim::kLoad ? IsLoadable(instruction.dtype) : IsStorable(instruction.dtype)))
      return Internal("{} cannot have the type {}", name, ToString(instruction.dtype));
    GK_RETURN_IF_ERROR(CheckOperands(instruction, position));
    GK_RETURN_IF_ERROR(KindOf(instruction.prim) == Kind::kIndexing ? CheckGather(instruction)
                                                                   : CheckArithmetic(instruction));
    if (const auto* size = instruction.Get<Size>()) return CheckSize(*size);
    if (const AffineIndex* index = instruction.index()) GK_RETURN_IF_ERROR(CheckIndex(*index));
    if (instruction.Has<Address>()) GK_RETURN_IF_ERROR(CheckAccess(instruction));
    return instruction.prim == Prim::kStore ? CheckStoredValue(instruction) : OkStatus();
  }

  Status CheckOperands(const Instruction& instruction, size_t position) const {
    const Primitive& primitive = InfoOf(instruction.prim);
    if (const size_t arity = primitive.arity + CountIndices(instruction);
        instruction.operands.size() != arity)
      return Internal("{} has {} operands, and takes {}", primitive.name, instruction.operands.size(), arity);
    for (const size_t operand : instruction.operands) {
      if (operand >= position || nest_.instructions[operand].prim == Prim::kStore)
        return Internal("its operand {} is not an earlier value", operand);
      if (instruction.prim != Prim::kStore && nest_.instructions[operand].ReducesAlong(LoopRole::kOuter))
        return Internal("it reads a reduction across rows, which is not complete yet");
    }
    return OkStatus();
  }

  DType DTypeOf(size_t position) const { return nest_.instructions[position].dtype; }

  Status CheckArithmetic(const Instruction& instruction) const {
    const Primitive& primitive = InfoOf(instruction.prim);
    if (instruction.prim == Prim::kCopy || instruction.Has<Address>()) return OkStatus();
    const bool of_integers =
        IsInteger(instruction.operands.empty() ? instruction.dtype : DTypeOf(instruction.operands.back()));
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const bool is_test = instruction.prim == Prim::kWhere && i == 0;
      const DType dtype = DTypeOf(instruction.operands[i]);
      if (IsInteger(dtype) != (of_integers && !is_test) ||
          primitive.takes == (of_integers ? Takes::kFloats : Takes::kIntegers))
        return Internal("{} cannot take {} as its operand {}", primitive.name, ToString(dtype), i);
    }
    if (instruction.dtype != ResultOf(instruction.prim, of_integers))
      return Internal("{} cannot have the type {}", primitive.name, ToString(instruction.dtype));
    return OkStatus();
  }

  Status CheckGather(const Instruction& gather) const {
    const std::vector<IndexedAxis>& axes = gather.Get<Address>()->indexed;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (!IsInteger(DTypeOf(gather.operands[axis]))) return Internal("its index {} is no integer", axis);
      GK_RETURN_IF_ERROR(CheckSize(axes[axis].size));
      GK_RETURN_IF_ERROR(CheckSize(axes[axis].stride));
    }
    if (gather.prim == Prim::kGatherOr && DTypeOf(gather.operands.back()) != gather.dtype)
      return Internal("its fallback is no {}", ToString(gather.dtype));
    return OkStatus();
  }

  Status CheckIndex(const AffineIndex& index) const {
    if (index.strides.size() != nest_.loops.size())
      return Internal("it has {} strides for {} loops", index.strides.size(), nest_.loops.size());
    for (const Size stride : index.strides) GK_RETURN_IF_ERROR(CheckSize(stride));
    return CheckSize(index.offset);
  }

  Status CheckAccess(const Instruction& instruction) {
    const size_t position = instruction.Get<Address>()->buffer;
    if (position >= nest_.buffers.size()) return Internal("there is no buffer {}", position);
    const NestBuffer& buffer = nest_.buffers[position];
    if (buffer.is_written != (instruction.prim == Prim::kStore))
      return Internal("it {}", buffer.is_written ? "loads from an output" : "stores to an input");
    if (buffer.dtype != instruction.dtype)
      return Internal("it takes a buffer of {} as {}", ToString(buffer.dtype), ToString(instruction.dtype));
    ++accesses_[position];
    return OkStatus();
  }

  Status CheckStoredValue(const Instruction& store) const {
    const Instruction& value = nest_.instructions[store.operands[0]];
    if (value.dtype != store.dtype)
      return Internal("it stores a value of {} as {}", ToString(value.dtype), ToString(store.dtype));
    for (size_t loop = 0; loop < nest_.loops.size(); ++loop) {
      if (value.ReducesAlong(LoopRole::kOuter) && nest_.loops[loop].role == LoopRole::kOuter &&
          !store.index()->strides[loop].Is(0))
        return Internal("it stores a reduction across rows in each row");
    }
    return OkStatus();
  }

  const LoopNest& nest_;
  std::vector<size_t> accesses_;  // By buffer.
};

}  // namespace

Status Verify(const LoopNest& nest) { return At("a loop nest is broken", NestVerifier(nest).Run()); }

}  // namespace graphkiln::kernels
