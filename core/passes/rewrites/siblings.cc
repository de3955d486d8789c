// Matrix products of one input become one product and a Split. What each part then does alike moves above it.
#include <algorithm>
#include <numeric>

#include "core/ops/permutation.h"
#include "core/passes/rewrites/parts.h"
#include "core/passes/rewriting/rewrite.h"

namespace graphkiln::rewrites {
namespace {

// Past this size the product gains nothing from company, and the client would have to hold it all.
constexpr int64_t kLargestMergedWeight = int64_t{64} << 20U;

struct Projection {
  ValueId result;  // After the bias.
  ValueId weight;
  ValueId bias;
  int64_t columns = 0;
};

std::optional<Projection> ProjectionOf(const Match& m, ValueId product) {
  const OpCall call = m.call(product);
  Projection projection{product, m.node(product).inputs[1], m.node(product).input(2)};
  if (!m.IsKnownAtLoad(projection.weight) || m.rank(projection.weight) != 2 ||
      !IsFloat(m.type(projection.weight).dtype))
    return std::nullopt;
  projection.columns = *m.dim(projection.weight, call.Int("transB", 0) != 0 ? 0 : 1).constant();
  const auto is_bias = [&](ValueId value) {
    return m.IsKnownAtLoad(value) && m.type(value).shape == Dims{projection.columns};
  };
  if (const ValueId sum = call.Is("MatMul") ? m.SoleReader(product, "Add") : ValueId()) {
    const ValueList& terms = m.node(sum).inputs;
    if (const ValueId other = terms[terms[0] == product ? 1 : 0]; is_bias(other))
      projection = {sum, projection.weight, other, projection.columns};
  }
  return projection.columns > 0 && (!projection.bias || is_bias(projection.bias)) ? std::optional(projection)
                                                                                  : std::nullopt;
}

bool AreAlike(const OpCall& a, const OpCall& b) {
  return a.Int("transA", 0) == b.Int("transA", 0) && a.Int("transB", 0) == b.Int("transB", 0) &&
         a.Float("alpha", 1) == b.Float("alpha", 1) && a.Float("beta", 1) == b.Float("beta", 1);
}

// That of the root first.
std::vector<Projection> SiblingsOf(const Match& m, ValueId own) {
  std::vector<Projection> siblings;
  int64_t bytes = 0;
  ValueList products = m.Readers(m["x"], m.call(own).Is("Gemm") ? "Gemm" : "MatMul");
  products.erase(products.begin(), std::ranges::find(products, own));
  for (const ValueId product : products) {
    const std::optional<Projection> projection = ProjectionOf(m, product);
    if (!projection || !AreAlike(m.call(own), m.call(product))) continue;
    bytes += StoredBytes(m.type(projection->weight));
    if (bytes > kLargestMergedWeight) break;
    siblings.push_back(*projection);
  }
  return siblings;
}

ValueId MergeProducts(Match& m) {
  const ValueId product = m["product"];
  const std::vector<Projection> siblings = SiblingsOf(m, product);
  if (siblings.size() < 2 || siblings[0].result != m.result() || m.rank(product) < 1) return {};
  const bool has_bias =
      std::ranges::any_of(siblings, [](const Projection& each) { return static_cast<bool>(each.bias); });
  ValueList results;
  ValueList weights;
  ValueList biases;
  Numbers lengths;
  for (const Projection& sibling : siblings) {
    results.push_back(sibling.result);
    weights.push_back(sibling.weight);
    lengths.push_back(sibling.columns);
    if (has_bias)
      biases.push_back(sibling.bias ? sibling.bias
                                    : Filled(m, m.type(sibling.weight).dtype, sibling.columns, 0));
  }
  const ValueId weight =
      m.Emit("Concat", weights, {{"axis", int64_t{m.call(product).Int("transB", 0) != 0 ? 0 : 1}}});
  const ValueId bias = has_bias ? m.Emit("Concat", biases, {{"axis", int64_t{0}}}) : ValueId();
  if (!m.IsKnownAtLoad(weight) || has_bias != m.IsKnownAtLoad(bias)) return {};
  const bool adds_bias = has_bias && m.IsFrom(product, "MatMul");
  ValueId merged = m.EmitLike(product, {m["x"], weight, adds_bias ? ValueId() : bias});
  if (adds_bias) merged = m.Emit("Add", {merged, bias});
  return m.ReplaceAll(results, m.Split(merged, m.rank(product) - 1, lengths));
}

// The sole reader of each output of the Split that the root reads. Empty unless all are of that op.
ValueList ReadersOfParts(const Match& m, std::string_view op) {
  ValueList readers;
  for (const ValueId part : m.node(m["part"]).outputs) {
    const ValueId reader = readers.emplace_back(m.SoleReader(part, op));
    if (!reader || m.node(reader).inputs[0] != part || !m.type(reader).shape) return {};
  }
  return readers;
}

// Each Reshape keeps the axes before the divided one, and all agree on those after it.
ValueId ReshapeAboveSplit(Match& m) {
  const std::optional<Division> division = DivisionOf(m, m["part"]);
  const ValueList reshaped =
      division ? ReadersOfParts(m, m.root().Is("Reshape") ? "Reshape" : "Unsqueeze") : ValueList();
  if (reshaped.empty() || m.rank(m.result()) <= division->axis) return {};
  Dims shape = *m.type(m.result()).shape;
  Numbers lengths;
  for (const ValueId part : reshaped) {
    shape[division->axis] = m.dim(part, division->axis);
    if (shape[division->axis].constant() < 1 || !ProvablyEqual(shape, *m.type(part).shape)) return {};
    lengths.push_back(*shape[division->axis].constant());
  }
  if (!ProvablyEqual(std::span(shape).first(division->axis),
                     std::span(*m.type(m["x"]).shape).first(division->axis)) ||
      Product(std::span(shape).subspan(division->axis)).constant() < 1)
    return {};
  shape[division->axis] = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  return m.ReplaceAll(reshaped, m.Split(m.Reshape(m["x"], shape), division->axis, lengths));
}

// A part that goes another way than the root keeps a Transpose for the difference.
ValueId TransposeAboveSplit(Match& m) {
  const std::optional<Division> division = DivisionOf(m, m["part"]);
  const ValueList moved = division ? ReadersOfParts(m, "Transpose") : ValueList();
  const std::optional<Numbers> common = ops::PermutationOf(m.root());
  if (moved.empty() || !common) return {};
  const Numbers back = ops::Inverse(*common);
  ValueList parts = m.Split(m.Transpose(m["x"], *common), back[division->axis], division->lengths);
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::optional<Numbers> own = ops::PermutationOf(m.call(moved[i]));
    if (!own) return {};
    parts[i] = m.Transpose(parts[i], ops::Permuted(back, *own));
  }
  return m.ReplaceAll(moved, parts);
}

constexpr auto kSiblings = std::to_array<Rewrite>({
    {"merge_products", "product=MatMul|Gemm(x, #w); Add(product=MatMul(x, #w), #b)", MergeProducts, kRounds},
    {"reshape_above_split", "Reshape|Unsqueeze(part=Split(x))", ReshapeAboveSplit},
    {"transpose_above_split", "Transpose(part=Split(x))", TransposeAboveSplit},
});

}  // namespace

std::span<const Rewrite> Siblings() { return kSiblings; }

}  // namespace graphkiln::rewrites
