#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

bool IsUnsigned(DType dtype) {
  return dtype == DType::kU8 || dtype == DType::kU16 || dtype == DType::kU32 || dtype == DType::kBool;
}

// How many binary digits a whole number may have, to be held exactly.
int DigitsOf(DType dtype) {
  switch (dtype) {
    case DType::kBool: return 1;
    case DType::kBF16: return 8;
    case DType::kF16: return 11;
    case DType::kF32: return 24;
    case DType::kF64: return 53;
    default: return BitWidth(dtype) - (IsUnsigned(dtype) ? 0 : 1);
  }
}

bool HoldsEvery(DType wide, DType narrow) {
  if (!IsComputable(wide) || !IsComputable(narrow)) return false;
  if (IsFloat(narrow)) return IsFloat(wide) && BitWidth(wide) > BitWidth(narrow);
  return DigitsOf(wide) >= DigitsOf(narrow) && (IsUnsigned(narrow) || !IsUnsigned(wide));
}

ValueId SkipWidening(Match& m) {
  const DType from = m.type(m["x"]).dtype;
  const DType between = m.type(m["wide"]).dtype;
  const DType to = m.type(m.result()).dtype;
  if (!HoldsEvery(between, from) || !IsComputable(to)) return {};
  if (from == to) return m["x"];
  // An integer that does not fit wraps, and a float that does not is up to the runtime.
  const bool changes_overflow = IsFloat(between) != IsFloat(from) && IsInteger(to) && !HoldsEvery(to, from);
  return changes_overflow ? ValueId() : m.EmitLike(m.result(), m["x"]);
}

ValueId KnownCastLike(Match& m) {
  const DType to = m.type(m.result()).dtype;
  if (to == DType::kUnknown) return {};
  Attributes attributes = m.root().attributes();
  attributes.push_back({"to", static_cast<int64_t>(to)});
  return m.Emit("Cast", {m["x"]}, std::move(attributes));
}

constexpr auto kCastChains = std::to_array<Rewrite>({
    {"known_cast_like", "CastLike(x)", KnownCastLike, kTidies},
    {"skip_widening", "Cast(wide=Cast(x))", SkipWidening, kTidies},
});

}  // namespace

std::span<const Rewrite> CastChains() { return kCastChains; }

}  // namespace graphkiln::rewrites
