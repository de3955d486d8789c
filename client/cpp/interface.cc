#include "client/cpp/interface.h"

#include <algorithm>
#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <re2/re2.h>

#include "core/base/text.h"
#include "core/ir/search.h"

namespace graphkiln::client {
namespace {

using SizesBySymbol = std::map<std::string, int64_t>;

Status NoSuch(std::string_view noun, std::string_view name, const std::vector<std::string_view>& names) {
  if (names.empty()) return Invalid("the model has no {}", noun);
  return Invalid("the model has no {} named {}; did you mean {}?", noun, Cite(name),
                 Cite(Nearest(name, names)));
}

StatusOr<ValueId> FindNamed(const Graph& graph, const std::vector<ValueId>& values, std::string_view noun,
                            std::string_view name) {
  std::vector<std::string_view> names;
  for (const ValueId value : values) {
    if (names.emplace_back(graph.name(value)) == name) return value;
  }
  return NoSuch(noun, name, names);
}

StatusOr<Dims> ParseSizes(const std::string& text) {
  Dims sizes;
  for (const absl::string_view part : absl::StrSplit(text, absl::ByAnyChar(",x"))) {
    const absl::string_view word = absl::StripAsciiWhitespace(part);
    int64_t size = -1;
    if (word != "?" && (!absl::SimpleAtoi(word, &size) || size < -1))
      return Invalid("{} is neither a size nor ?", Cite(std::string(word)));
    sizes.push_back(size < 0 ? Dim() : size);
  }
  return sizes;
}

Status Bind(const Dim& dim, int64_t size, SizesBySymbol& symbols) {
  if (!dim.known()) return OkStatus();
  const int64_t earlier =
      dim.constant() ? *dim.constant() : symbols.try_emplace(dim.ToString(), size).first->second;
  if (earlier == size) return OkStatus();
  return dim.constant() ? Invalid("a dimension of {} cannot become {}", earlier, size)
                        : Invalid("{} cannot be both {} and {}", dim.ToString(), earlier, size);
}

Status FixShape(Graph& graph, const std::string& text, SizesBySymbol& symbols) {
  static const RE2 kShape(R"(\s*(.+?)\s*[:=]\s*\[?([^:=\[\]]+)\]?\s*)");
  std::string name;
  std::string list;
  if (!RE2::FullMatch(text, kShape, &name, &list)) return Invalid("expected INPUT:1,3,224,224 or SYMBOL=8");
  GK_ASSIGN_OR_RETURN(const Dims sizes, ParseSizes(list));
  const std::vector<ValueId>& params = graph.region(kMainRegion).params;
  const StatusOr<ValueId> input = FindNamed(graph, params, "input or symbol", name);
  if (!input.ok()) {
    const Dim symbol = Dim::Symbol(name);
    const auto has_symbol = [&](ValueId param) {
      return std::ranges::count(graph.type(param).shape.value_or(Dims()), symbol) > 0;
    };
    if (std::ranges::none_of(params, has_symbol)) return input.status();
    return sizes.size() == 1 && sizes[0].known() ? Bind(symbol, *sizes[0].constant(), symbols)
                                                 : Invalid("a symbol needs one size");
  }
  Type type = graph.type(*input);
  if (type.dtype == DType::kUnknown) return Invalid("that input is not a tensor");
  if (!type.shape) type.shape.emplace(sizes.size());
  if (type.rank() != sizes.size()) return Invalid("that input has the shape {}", ToString(*type.shape));
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (!sizes[axis].known()) continue;
    GK_RETURN_IF_ERROR(
        Bind(std::exchange((*type.shape)[axis], sizes[axis]), *sizes[axis].constant(), symbols));
  }
  if (const auto fault = FindFault(type)) return Invalid("{}", *fault);
  graph.SetType(*input, type);
  return OkStatus();
}

}  // namespace

Status FixInputShapes(Graph& graph, const std::vector<std::string>& shapes) {
  SizesBySymbol symbols;
  for (const std::string& text : shapes)
    GK_RETURN_IF_ERROR(At("--input-shape " + Cite(text), FixShape(graph, text, symbols)));
  for (const ValueId param : graph.region(kMainRegion).params) {
    Type type = graph.type(param);
    if (!type.shape) continue;
    for (Dim& dim : *type.shape) {
      if (const auto fixed = symbols.find(dim.ToString()); fixed != symbols.end()) dim = fixed->second;
    }
    graph.SetType(param, type);
  }
  return OkStatus();
}

Status ChooseResults(Graph& graph, const std::vector<std::string>& names, size_t replaced) {
  const std::vector<ValueId> values = ValuesOf(graph, kMainRegion);
  std::vector<ValueId> results;
  for (const std::string& name : names) {
    GK_ASSIGN_OR_RETURN(const ValueId value, At("--outputs", FindNamed(graph, values, "value", name)));
    if (std::ranges::count(results, value) > 0) return Invalid("--outputs: {} is named twice", Cite(name));
    results.push_back(value);
  }
  std::ranges::copy(std::span(graph.region(kMainRegion).results).subspan(replaced),
                    std::back_inserter(results));
  graph.ClearResults(kMainRegion);
  for (const ValueId result : results) graph.AddResult(kMainRegion, result);
  return OkStatus();
}

}  // namespace graphkiln::client
