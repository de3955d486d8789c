// Sequences and optionals. They have no type themselves, so what comes out of one is traced to what went in.
#include "core/ops/families.h"
#include "core/ops/inference.h"

namespace graphkiln::ops {
namespace {

constexpr size_t kLongestTrace = 64;

Type PieceOf(const OpCall& split) {
  Type piece{split.type(0).dtype, split.shape(0)};
  const StatusOr<size_t> axis = Axis(split.Int("axis", 0), piece.rank().value_or(0));
  if (!axis.ok()) return {piece.dtype};
  (*piece.shape)[*axis] = split.has(1) ? Dim() : 1;
  if (split.Int("keepdims", 1) != 0) return piece;
  if (split.has(1)) return {piece.dtype};  // Runtimes differ on whether the attribute then counts.
  piece.shape->erase(piece.shape->begin() + static_cast<int64_t>(*axis));
  return piece;
}

// What holds for every tensor in the call's first input.
Type MemberOf(const OpCall& call, size_t depth = 0) {
  const std::optional<OpCall> maker = depth < kLongestTrace ? call.Producer(0) : std::nullopt;
  if (!maker) return {};
  if (maker->Is("SplitToSequence")) return PieceOf(*maker);
  if (maker->Is("Identity") || maker->Is("SequenceErase")) return MemberOf(*maker, depth + 1);
  if (maker->Is("SequenceEmpty")) return {DTypeAttribute(*maker, "dtype", DType::kF32)};
  if (maker->Is("SequenceInsert"))
    return {maker->type(1).dtype, EitherOf(MemberOf(*maker, depth + 1), maker->type(1)).shape};
  if (!maker->Is("SequenceConstruct")) return {};
  Type member{maker->type(0).dtype, maker->shape(0)};
  if (maker->input_count() > kLongestTrace) return {member.dtype};
  for (size_t i = 1; i < maker->input_count(); ++i) member = EitherOf(member, maker->type(i));
  return member;
}

// What the optional in the call's first input was made from.
Type ContentOf(const OpCall& call, size_t depth = 0) {
  const std::optional<OpCall> maker = depth < kLongestTrace ? call.Producer(0) : std::nullopt;
  if (maker && maker->Is("Identity")) return ContentOf(*maker, depth + 1);
  return maker && maker->Is("Optional") ? Type{maker->type(0).dtype, maker->shape(0)} : Type();
}

Status InferSequenceAt(OpCall& call) {
  call.result() = MemberOf(call);
  return OkStatus();
}

// From opset 18, this also takes a plain tensor or a plain sequence, and gives it back.
Status InferOptionalElement(OpCall& call) {
  if (call.type(0).dtype != DType::kUnknown) return InferLikeInput(call);
  call.result() = ContentOf(call);
  return OkStatus();
}

Status InferConcatFromSequence(OpCall& call) {
  call.result() = MemberOf(call);
  if (!call.result().shape) return OkStatus();
  Dims& shape = *call.result().shape;
  const bool stacks = call.Int("new_axis", 0) != 0;
  GK_ASSIGN_OR_RETURN(const size_t axis, Axis(call.Int("axis", 0), shape.size() + (stacks ? 1 : 0)));
  if (stacks) shape.emplace(shape.begin() + static_cast<int64_t>(axis));
  shape[axis] = Dim();
  return OkStatus();
}

template <DType kDType>
Status InferScalar(OpCall& call) {
  call.result() = {kDType, Dims()};
  return OkStatus();
}

Status InferSplitToSequence(OpCall& call) { return CheckAxis(call, 0); }

}  // namespace

void AddSequenceOps(OnnxOps& ops) {
  ops.Add("SplitToSequence", {.since = 11, .inputs = {1, 2}, .infer = InferSplitToSequence, .settings = {1}});
  ops.Add("SequenceConstruct", {.since = 11, .inputs = {1, kMany}});
  ops.Add("SequenceEmpty", {.since = 11, .inputs = {0}});
  ops.Add("SequenceInsert", {.since = 11, .inputs = {2, 3}, .settings = {2}});
  ops.Add("SequenceErase", {.since = 11, .inputs = {1, 2}, .settings = {1}});
  ops.Add("SequenceMap", {.since = 17, .inputs = {1, kMany}, .outputs = {1, kMany}});
  ops.Add("SequenceAt", {.since = 11, .inputs = {2}, .infer = InferSequenceAt, .settings = {1}});
  ops.Add("SequenceLength", {.since = 11, .infer = InferScalar<DType::kI64>});
  ops.Add("ConcatFromSequence", {.since = 11, .infer = InferConcatFromSequence});
  ops.Add("Optional", {.since = 15, .inputs = {0, 1}});
  ops.Add("OptionalGetElement", {.since = 15, .infer = InferOptionalElement});
  ops.Add("OptionalHasElement", {.since = 15, .inputs = {0, 1}, .infer = InferScalar<DType::kBool>});
}

}  // namespace graphkiln::ops
