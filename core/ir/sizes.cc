#include "core/ir/sizes.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include "core/ir/namesakes.h"
#include "core/ir/search.h"

namespace graphkiln {
namespace {

// Reads a dimension's printed form, the only place where its quotients show their parts. It reckons in
// doubles, which are exact below the limit on sizes. NaN stands for "no bound".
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

 private:
  double AtMost(const Dim& dim) {
    if (!dim.known()) return NAN;
    const std::string text = dim.ToString();
    rest_ = text;
    const double most = Sum();
    return most < 0 ? 0 : most;
  }

  bool Take(std::string_view token) {
    const bool is_next = rest_.starts_with(token);
    if (is_next) rest_.remove_prefix(token.size());
    return is_next;
  }

  double Sum() {
    double sum = 0;
    for (bool is_negative = Take("-");; is_negative = Take("-")) {
      if (!is_negative) Take("+");
      const bool starts_with_number = absl::ascii_isdigit(rest_[0]);
      const double first = Factor();
      double term = first;
      bool is_number = starts_with_number;
      for (; Take("*"); is_number = false) term *= Factor();
      // A symbol may be as low as 0, so a negative term that has one takes nothing away.
      if (!is_negative) sum += term;
      if (is_negative && is_number) sum -= term;
      if (rest_.empty() || rest_[0] == ',') return sum;
    }
  }

  double Factor() {
    if (Take("div(")) {
      const double dividend = Sum();
      Take(",");
      const double divisor = Factor();
      Take(")");
      return std::floor(dividend / divisor);
    }
    const bool is_number = absl::ascii_isdigit(rest_[0]);
    std::string word = Take("\"") ? QuotedWord() : PlainWord();
    if (is_number) return std::stod(word);
    if (!bounds_.contains(word)) word = Namesake::Of(word).name;
    if (word == kZeroOrOne) return 1;
    symbols_.insert(word);
    const auto bound = bounds_.find(word);
    return bound == bounds_.end() ? NAN : static_cast<double>(bound->second);
  }

  std::string PlainWord() {
    std::string word(rest_.substr(0, rest_.find_first_of("+-*,)")));
    rest_.remove_prefix(word.size());
    return word;
  }

  std::string QuotedWord() {
    size_t end = 0;
    while (rest_[end] != '"') end += rest_[end] == '\\' ? 2 : 1;
    std::string word;
    absl::CUnescape(std::string(rest_.substr(0, end)), &word);
    rest_.remove_prefix(end + 1);
    return word;
  }

  const Bounds& bounds_;
  std::set<std::string>& symbols_;
  std::string_view rest_;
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

}  // namespace graphkiln
