// Primitives written as arithmetic, as in `x / (1 + Exp(-x))`. Shapes broadcast as in NumPy. Equal
// subexpressions are built once, and what would give its input back is not built. A shape that does not fit
// throws Unsupported.
#pragma once

#include <cmath>
#include <tuple>

#include "core/kernels/ir/axes.h"
#include "core/kernels/ir/editor.h"
#include "core/kernels/ir/queries.h"

namespace graphkiln::kernels {

class ExprBuilder;

// Up to here, a double holds every integer.
inline constexpr int64_t kMostInDouble = int64_t{1} << 53U;
inline bool FitsDouble(int64_t number) { return -kMostInDouble <= number && number <= kMostInDouble; }
inline bool IsWhole(double number) {
  return std::abs(number) <= kMostInDouble && number == std::trunc(number);
}

// A value, or a number that becomes one where it meets a value.
struct Expr {
  Expr(double number) : number(number) {}  // NOLINT(google-explicit-constructor): formulas read `x + 1`.
  Expr(ExprBuilder& builder, ValueId value) : builder(&builder), value(value) {}

  const Dims& shape() const;
  int64_t rank() const { return std::ssize(shape()); }
  const Dim& size(int64_t axis) const;
  DType dtype() const;

  ExprBuilder* builder = nullptr;
  ValueId value;
  std::optional<double> number;  // Known for scalars too, where a double holds them.
};

class ExprBuilder {
 public:
  explicit ExprBuilder(Editor& editor) : editor_(editor) {}

  Editor& editor() const { return editor_; }
  Graph& graph() const { return editor_.graph(); }

  Expr Number(double number);
  Expr Integer(int64_t number);
  // These two are of f32 or i64.
  Expr Size(const Dim& size, DType dtype = DType::kF32);
  Expr Position(const Dim& count, DType dtype = DType::kI64, const Dim& start = 0);
  // Stands for a draw from PyTorch's generator. A draw is an effect, and so would stay even if its formula
  // were given up. So it has no node until DrawSeed, which does nothing if none was asked for.
  Expr Seed();
  void DrawSeed();
  Expr Make(Prim prim, ValueList inputs, DType dtype, Dims shape, Attributes attributes = {});

  // A short sum over its rows, or over those of what follows from it, is not written out. A later pass looks
  // for one.
  Expr KeepWhole(const Expr& x) {
    is_whole_[x.value] = true;
    return x;
  }
  bool IsKeptWhole(ValueId value) const { return is_whole_[value]; }

  // What follows shares no arithmetic with what came before. Between kernels, computing a value again is
  // cheaper than storing it.
  void ForgetArithmetic() {
    arithmetic_ = {};
    seed_ = {};
  }
  void ForgetAll() { arithmetic_ = others_ = {}; }

 private:
  Editor& editor_;
  using Built = absl::flat_hash_map<std::tuple<Prim, ValueList, TypeId, std::string>, ValueId>;
  ValueId seed_;
  SideTable<ValueId, bool> is_whole_;
  Built arithmetic_;
  Built others_;
};

// In i64 if the primitive can, some operand is an integer, and the others are bools or whole numbers.
// Otherwise in f32.
Expr Apply(Prim prim, std::vector<Expr> operands);
Expr Cast(const Expr& x, DType dtype);

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
inline Expr operator-(const Expr& x) { return Apply(Prim::kNeg, {x}); }
inline Expr operator<(const Expr& a, const Expr& b) { return Apply(Prim::kLess, {a, b}); }
inline Expr operator<=(const Expr& a, const Expr& b) { return Apply(Prim::kLessEqual, {a, b}); }
inline Expr Equal(const Expr& a, const Expr& b) { return Apply(Prim::kEqual, {a, b}); }
inline Expr Where(const Expr& test, const Expr& a, const Expr& b) {
  return Apply(Prim::kWhere, {test, a, b});
}
inline Expr Not(const Expr& x) { return Equal(x, 0); }
// A NaN in either gives NaN.
inline Expr Maximum(const Expr& a, const Expr& b) { return Apply(Prim::kMaximum, {a, b}); }
inline Expr Minimum(const Expr& a, const Expr& b) { return Apply(Prim::kMinimum, {a, b}); }
inline Expr Abs(const Expr& x) { return Apply(Prim::kAbs, {x}); }
inline Expr Sqrt(const Expr& x) { return Apply(Prim::kSqrt, {x}); }
inline Expr Exp(const Expr& x) { return Apply(Prim::kExp, {x}); }
inline Expr Log(const Expr& x) { return Apply(Prim::kLog, {x}); }
inline Expr Log1p(const Expr& x) { return Apply(Prim::kLog1p, {x}); }
inline Expr Tanh(const Expr& x) { return Apply(Prim::kTanh, {x}); }
inline Expr Sigmoid(const Expr& x) { return 1 / (1 + Exp(-x)); }
inline Expr Sign(const Expr& x) { return (0 < x) - (x < 0); }

// The axes are sorted, and stay with size 1.
Expr Reduce(Prim prim, const Expr& x, Axes axes);
inline Expr Sum(const Expr& x, const Axes& axes) { return Reduce(Prim::kSum, x, axes); }
inline Expr Mean(const Expr& x, const Axes& axes) { return Reduce(Prim::kMean, x, axes); }
Dim CountOf(const Expr& x, const Axes& axes);

Expr Reshape(const Expr& x, const Dims& shape);
Expr Broadcast(const Expr& x, const Dims& shape);
Expr Permute(const Expr& x, Axes axes);
Expr Transpose(const Expr& x, int64_t first, int64_t second);
// The caller has seen to it that this lies within the axis.
Expr Slice(const Expr& x, int64_t axis, const Dim& start, const Dim& count, int64_t step = 1);
// The parts have one element type. Where they are a few of one shape, this is arithmetic and so fuses.
Expr Concat(const std::vector<Expr>& parts, int64_t axis);
Expr LibraryConcat(const std::vector<Expr>& parts, int64_t axis);

}  // namespace graphkiln::kernels
