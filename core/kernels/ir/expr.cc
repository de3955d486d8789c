#include "core/kernels/ir/expr.h"

#include <bit>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/ops/permutation.h"

namespace graphkiln::kernels {
namespace {

constexpr const char* kUnprovedShape = "sizes that cannot be proved to fit";
// A sum over so few elements is written out, and a concatenation of so few parts is a choice among them.
constexpr int64_t kFew = 4;
// A reduction of everything goes by rows of at least this length, which threads can share out.
constexpr double kLeastRow = 16;

std::string KeyOf(const Attributes& attributes) {
  std::string key;
  for (const Attribute& attribute : attributes) {
    key +=
        std::visit(Overloaded{[](int64_t number) { return std::to_string(number); },
                              [](double number) { return std::to_string(std::bit_cast<uint64_t>(number)); },
                              [](const std::string& text) { return text; },
                              [](const Axes& axes) { return fmt::format("{}", fmt::join(axes, ",")); },
                              [](const Argument& size) { return size.size().ToString(); },
                              [](const auto&) -> std::string { throw Unsupported("an unknown setting"); }},
                   attribute.value);
    key += ';';
  }
  return key;
}

void BroadcastInto(Dims& shape, const Dims& other) {
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  for (size_t i = 1; i <= other.size(); ++i) {
    if (shape[shape.size() - i].Is(1)) shape[shape.size() - i] = other[other.size() - i];
  }
}

bool ComputesIntegers(Prim prim, std::span<const Expr> operands) {
  const auto is_integer = [](const Expr& x) { return IsInteger(x.dtype()); };
  const auto is_whole = [](const Expr& x) { return x.value ? IsIntegral(x.dtype()) : IsWhole(*x.number); };
  return InfoOf(prim).takes != Takes::kFloats && std::ranges::any_of(operands, is_integer) &&
         std::ranges::all_of(operands, is_whole);
}

// An integer is converted after it is repeated, so that the conversion needs no kernel of its own.
Expr Repeated(const Expr& x, const Dims& shape) {
  ExprBuilder& builder = *x.builder;
  const Node* cast = MadeBy(builder.graph(), x.value, Prim::kCopy);
  if (cast == nullptr || ProvablyEqual(x.shape(), shape) || !builder.editor().IsOfThisHalf(x.value))
    return Broadcast(x, shape);
  const Expr source(builder, cast->inputs[0]);
  const bool converts_integer = IsInteger(source.dtype()) && source.dtype() != x.dtype();
  return converts_integer ? Cast(Broadcast(source, shape), x.dtype()) : Broadcast(x, shape);
}

Expr AsOperand(ExprBuilder& builder, const Expr& x, bool as_integer, const Dims& shape) {
  if (!x.value)
    return Broadcast(
        as_integer ? builder.Integer(static_cast<int64_t>(*x.number)) : builder.Number(*x.number), shape);
  const Expr repeated = Repeated(x, shape);
  return IsInteger(x.dtype()) == as_integer ? repeated
                                            : Cast(repeated, as_integer ? DType::kI64 : DType::kF32);
}

Expr Reindex(Prim prim, const Expr& x, Dims shape, Attributes attributes = {}) {
  return x.builder->Make(prim, {x.value}, x.dtype(), std::move(shape), std::move(attributes));
}

// A kernel cannot slice or repeat what it computes, only what it reads. So a little arithmetic is done anew
// on reindexed inputs. `allowance` counts the ops that may still be.
Expr ReindexInputs(const Expr& x, const std::function<Expr(const Expr&)>& reindex, int& allowance) {
  ExprBuilder& builder = *x.builder;
  const Prim prim = ProducerOf(builder.graph(), x.value);
  if (KindOf(prim) != Kind::kElementwise || InfoOf(prim).work > 1 || allowance-- <= 0 ||
      !builder.editor().IsOfThisHalf(x.value))
    return reindex(x);
  ValueList inputs = builder.graph().node(builder.graph().value(x.value).producer).inputs;
  for (ValueId& input : inputs) input = ReindexInputs({builder, input}, reindex, allowance).value;
  return builder.Make(prim, inputs, x.dtype(), ShapeOf(builder.graph(), inputs[0]));
}

Expr ReindexInputs(const Expr& x, int allowance, const std::function<Expr(const Expr&)>& reindex) {
  return ReindexInputs(x, reindex, allowance);
}

Expr PlainSlice(const Expr& x, int64_t axis, const Dim& start, const Dim& count, int64_t step) {
  Dims shape = x.shape();
  shape[axis] = count;
  return Reindex(Prim::kSlice, x, std::move(shape),
                 {{"axis", axis}, {"start", SizeAttribute(start)}, {"step", step}});
}

Dims JoinedShape(const std::vector<Expr>& parts, int64_t axis) {
  Dims shape = parts[0].shape();
  Dim total = 0;
  for (const Expr& part : parts) {
    Require(part.rank() == parts[0].rank() && part.dtype() == parts[0].dtype());
    total = total + part.size(axis);
    shape[axis] = part.size(axis);
    Require(ProvablyEqual(shape, part.shape()), kUnprovedShape);
  }
  shape[axis] = total;
  return shape;
}

}  // namespace

const Dims& Expr::shape() const {
  static const Dims kOfNumber;
  return value ? ShapeOf(builder->graph(), value) : kOfNumber;
}

// An axis may come from another operand, whose rank is only the caller's word.
const Dim& Expr::size(int64_t axis) const {
  Require(0 <= axis && axis < rank(), kUnprovedShape);
  return shape()[axis];
}

DType Expr::dtype() const { return value ? builder->graph().type(value).dtype : DType::kF32; }

Expr ExprBuilder::Number(double number) {
  Expr scalar = Make(Prim::kScalar, {}, DType::kF32, {}, {{"value", number}});
  scalar.number = number;
  return scalar;
}

Expr ExprBuilder::Integer(int64_t number) {
  Expr scalar = Make(Prim::kScalar, {}, DType::kI64, {}, {{"value", number}});
  if (FitsDouble(number)) scalar.number = static_cast<double>(number);
  return scalar;
}

Expr ExprBuilder::Size(const Dim& size, DType dtype) {
  Require(size.known(), kUnprovedShape);
  return Make(Prim::kSize, {}, dtype, {}, {{"size", SizeAttribute(size)}});
}

Expr ExprBuilder::Position(const Dim& count, DType dtype, const Dim& start) {
  Require(start.known(), kUnprovedShape);
  return Make(Prim::kPosition, {}, dtype, {count}, {{"start", SizeAttribute(start)}});
}

Expr ExprBuilder::Seed() {
  seed_ = editor_.NewValue({DType::kI64, Dims()}, "seed");
  return {*this, seed_};
}

void ExprBuilder::DrawSeed() {
  if (seed_) editor_.Define(Prim::kSeed, {}, {std::exchange(seed_, {})});
}

Expr ExprBuilder::Make(Prim prim, ValueList inputs, DType dtype, Dims shape, Attributes attributes) {
  Require(shape.size() <= kMaxRank && Product(shape).known(), kUnprovedShape);
  const Type type{dtype, std::move(shape)};
  ValueId& value = (IsFusible(prim) ? arithmetic_ : others_)[{
      prim, inputs, graph().InternType(type), KeyOf(attributes) + editor_.recompute_policy()}];
  const bool is_whole = (KindOf(prim) == Kind::kElementwise || prim == Prim::kReshape) &&
                        std::ranges::any_of(inputs, [&](ValueId input) { return IsKeptWhole(input); });
  if (!value) value = editor_.Emit(prim, std::move(inputs), type, std::move(attributes));
  if (is_whole) is_whole_[value] = true;
  return {*this, value};
}

Expr Apply(Prim prim, std::vector<Expr> operands) {
  ExprBuilder& builder = *std::ranges::find_if(operands, &Expr::builder)->builder;
  Dims shape;
  for (const Expr& operand : operands) BroadcastInto(shape, operand.shape());
  const size_t tests = prim == Prim::kWhere ? 1 : 0;
  const bool of_integers = ComputesIntegers(prim, std::span(operands).subspan(tests));
  Require(of_integers || InfoOf(prim).takes != Takes::kIntegers);
  ValueList inputs;
  for (size_t i = 0; i < operands.size(); ++i)
    inputs.push_back(AsOperand(builder, operands[i], of_integers && i >= tests, shape).value);
  const DType widest = of_integers ? DType::kI64 : DType::kF32;
  return builder.Make(prim, std::move(inputs), IsComparison(prim) ? DType::kBool : widest, std::move(shape));
}

Expr Cast(const Expr& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Require(IsStorable(dtype), "an element type that kernels lack");
  return x.builder->Make(Prim::kCopy, {x.value}, dtype, x.shape());
}

Expr operator+(const Expr& a, const Expr& b) { return Apply(Prim::kAdd, {a, b}); }
Expr operator-(const Expr& a, const Expr& b) { return Apply(Prim::kSub, {a, b}); }
Expr operator/(const Expr& a, const Expr& b) {
  return b.number == 1 && a.value ? a : Apply(Prim::kDiv, {a, b});
}

Expr operator*(const Expr& a, const Expr& b) {
  if (b.number == 1 && a.value) return a;
  return a.number == 1 && b.value ? b : Apply(Prim::kMul, {a, b});
}

Expr Reduce(Prim prim, const Expr& x, Axes axes) {
  const bool of_integers = IsInteger(x.dtype());
  if (of_integers && InfoOf(prim).takes == Takes::kFloats) return Reduce(prim, Cast(x, DType::kF32), axes);
  std::erase_if(axes, [&](int64_t axis) { return x.size(axis).Is(1); });
  if (axes.empty()) return IsSpread(prim) ? x * 0 * x : x;
  const int64_t last = axes.back();
  if (const auto count = x.size(last).constant();
      prim == Prim::kSum && axes.size() == 1 && count > 0 && count <= kFew &&
      (last + 1 == x.rank() || !x.builder->IsKeptWhole(x.value))) {
    Expr sum = Slice(x, last, 0, 1);
    for (int64_t i = 1; i < *count; ++i) sum = sum + Slice(x, last, i, 1);
    return sum;
  }
  Dims shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  if (axes.size() > 1 && Product(shape).Is(1) && !IsSpread(prim) &&
      x.builder->graph().Estimate(x.size(last)) >= kLeastRow) {
    axes.pop_back();
    return Reduce(prim, Reduce(prim, x, {last}), axes);
  }
  return x.builder->Make(prim, {x.value}, of_integers ? DType::kI64 : DType::kF32, std::move(shape),
                         {{std::string(kAxes), std::move(axes)}});
}

Dim CountOf(const Expr& x, const Axes& axes) {
  Dim count = 1;
  for (const int64_t axis : axes) count = count * x.size(axis);
  return count;
}

Expr Reshape(const Expr& x, const Dims& shape) {
  if (ProvablyEqual(x.shape(), shape)) return x;
  Require(ProvablyEqual(Product(x.shape()), Product(shape)), kUnprovedShape);
  if (const Node* earlier = MadeBy(x.builder->graph(), x.value, Prim::kReshape))
    return Reshape({*x.builder, earlier->inputs[0]}, shape);
  return Reindex(Prim::kReshape, x, shape);
}

Expr Broadcast(const Expr& x, const Dims& shape) {
  if (ProvablyEqual(x.shape(), shape)) return x;
  Require(x.shape().size() <= shape.size(), kUnprovedShape);
  const auto fits = [](const Dim& from, const Dim& to) { return from.Is(1) || ProvablyEqual(from, to); };
  Require(std::equal(x.shape().rbegin(), x.shape().rend(), shape.rbegin(), fits), kUnprovedShape);
  const Node* earlier = MadeBy(x.builder->graph(), x.value, Prim::kBroadcast);
  return Reindex(Prim::kBroadcast, earlier ? Expr(*x.builder, earlier->inputs[0]) : x, shape);
}

Expr Permute(const Expr& x, Axes axes) {
  Require(std::ranges::is_permutation(axes, AxesBetween(0, x.rank())));
  if (std::ranges::is_sorted(axes)) return x;
  if (const Node* earlier = MadeBy(x.builder->graph(), x.value, Prim::kPermute))
    return Permute({*x.builder, earlier->inputs[0]}, ops::Permuted(IntsOf(*earlier, kAxes), axes));
  Dims shape = ops::Permuted(x.shape(), axes);
  return Reindex(Prim::kPermute, x, std::move(shape), {{std::string(kAxes), std::move(axes)}});
}

Expr Transpose(const Expr& x, int64_t first, int64_t second) {
  Axes axes = AxesBetween(0, x.rank());
  if (first != second) std::swap(axes[first], axes[second]);
  return Permute(x, std::move(axes));
}

Expr Slice(const Expr& x, int64_t axis, const Dim& start, const Dim& count, int64_t step) {
  if (start.Is(0) && step == 1 && ProvablyEqual(count, x.size(axis))) return x;
  return ReindexInputs(x, 2, [&](const Expr& input) { return PlainSlice(input, axis, start, count, step); });
}

Expr Concat(const std::vector<Expr>& parts, int64_t axis) {
  const Dims joined = JoinedShape(parts, axis);
  if (parts.size() == 1) return parts[0];
  const auto is_alike = [&](const Expr& part) { return ProvablyEqual(part.shape(), parts[0].shape()); };
  if (std::ssize(parts) > kFew || !IsStorable(parts[0].dtype()) || !std::ranges::all_of(parts, is_alike))
    return LibraryConcat(parts, axis);

  Dims single = parts[0].shape();
  single.insert(single.begin() + axis, 1);
  Dims stacked = single;
  stacked[axis] = std::ssize(parts);
  const auto repeat = [&](const Expr& part) {
    return ReindexInputs(part, 3,
                         [&](const Expr& input) { return Broadcast(Reshape(input, single), stacked); });
  };
  Dims along(stacked.size() - axis, 1);
  along[0] = stacked[axis];
  const Expr position = Broadcast(Reshape(parts[0].builder->Position(along[0], DType::kF32), along), stacked);
  Expr chosen = repeat(parts.back());
  for (size_t i = parts.size() - 1; i-- > 0;)
    chosen = Where(Equal(position, static_cast<double>(i)), repeat(parts[i]), chosen);
  return Reshape(Cast(chosen, parts[0].dtype()), joined);
}

Expr LibraryConcat(const std::vector<Expr>& parts, int64_t axis) {
  ValueList inputs;
  for (const Expr& part : parts) inputs.push_back(part.value);
  return parts[0].builder->Make(Prim::kConcat, std::move(inputs), parts[0].dtype(), JoinedShape(parts, axis),
                                {{"axis", axis}});
}

}  // namespace graphkiln::kernels
