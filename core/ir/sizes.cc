#include "core/ir/sizes.h"

#include <algorithm>
#include <cmath>

#include "core/ir/namesakes.h"
#include "core/ir/search.h"

namespace graphkiln {
namespace {

// Reckons in doubles, which are exact below the limit on sizes. NaN stands for "no bound".
class BoundFinder {
 public:
  BoundFinder(const Bounds& bounds, std::set<std::string>& symbols) : bounds_(bounds), symbols_(symbols) {}

  double Bytes(const Type& type) {
    if (!type.shape || BitWidth(type.dtype) == 0) return NAN;
    double count = 1;
    double extent = 1;
    for (size_t axis = 0; axis < type.shape->size(); ++axis) {
      const double size = AtMost((*type.shape)[axis]);
      count *= size;
      if (type.strides) extent += (size - 1) * AtMost((*type.strides)[axis]);
    }
    return std::ceil((type.strides && count > 0 ? extent : count) * BitWidth(type.dtype) / 8);
  }

  double AtMost(const Dim& dim) {
    if (!dim.known()) return NAN;
    if (dim.constant()) return std::max(static_cast<double>(*dim.constant()), 0.0);
    double sum = 0;
    for (const auto& [factors, coefficient] : dim.terms()) {
      auto term = static_cast<double>(coefficient);
      for (const Dim::Factor& factor : factors) term *= AtMost(factor);
      // A symbol may be as low as 0, so a negative term that has one takes nothing away.
      if (coefficient > 0 || factors.empty()) sum += term;
    }
    return sum < 0 ? 0 : sum;
  }

 private:
  double AtMost(const Dim::Factor& factor) {
    if (const auto& quotient = factor.quotient)
      return std::floor(AtMost(quotient->dividend) / static_cast<double>(quotient->divisor));
    std::string symbol = factor.symbol();
    if (!bounds_.contains(symbol)) symbol = Namesake::Of(symbol).name;
    if (symbol == kZeroOrOne) return 1;
    symbols_.insert(symbol);
    const auto bound = bounds_.find(symbol);
    return bound == bounds_.end() ? NAN : static_cast<double>(bound->second);
  }

  const Bounds& bounds_;
  std::set<std::string>& symbols_;
};

}  // namespace

ValueSizes::ValueSizes(const Graph& graph, const Bounds& bounds) : bytes_(graph.value_capacity()) {
  BoundFinder finder(bounds, symbols_);
  SideTable<TypeId, std::optional<double>> by_type;
  int64_t total = 0;
  for (const RegionId region : AllRegions(graph)) {
    for (const ValueId value : ValuesOf(graph, region)) {
      std::optional<double>& bytes = by_type[graph.value(value).type];
      if (!bytes) bytes = finder.Bytes(graph.type(value));
      if (std::isnan(*bytes) || *bytes > kMaxValueBytes || total > kMaxBytesOfAllValues) continue;
      bytes_[value] = static_cast<int64_t>(*bytes) + 1;
      total += bytes_[value];
    }
  }
}

std::optional<int64_t> LargestValue(const Dim& size, const Bounds& bounds) {
  std::set<std::string> symbols;
  const double most = BoundFinder(bounds, symbols).AtMost(size);
  if (std::isnan(most)) return std::nullopt;
  return static_cast<int64_t>(std::min<double>(most, kMaxValueBytes));
}

SymbolSources FindSymbolSources(const Graph& graph) {
  SymbolSources sources;
  const auto offer = [&](const Dim& dim, SymbolSource source) {
    if (const std::optional<std::string> symbol = dim.symbol()) sources.try_emplace(*symbol, source);
  };
  const std::vector<ValueId>& inputs = graph.region(kMainRegion).params;
  for (const ValueId input : inputs) {
    if (graph.type(input).is_number()) offer(graph.type(input).elements->front(), {input});
  }
  for (const ValueId input : inputs) {
    const Type& type = graph.type(input);
    for (int64_t axis = 0; type.shape && axis < std::ssize(*type.shape); ++axis)
      offer(type.dim(axis), {input, axis});
  }
  return sources;
}

}  // namespace graphkiln
