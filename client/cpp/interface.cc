#include "client/cpp/interface.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <re2/re2.h>

#include "core/base/text.h"
#include "core/ir/search.h"

namespace graphkiln::client {
namespace {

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

// The sizes that the options give, gathered before any input changes.
class GivenSizes {
 public:
  explicit GivenSizes(Graph& graph) : graph_(graph), inputs_(graph.region(kMainRegion).params) {}

  Status Add(const std::string& text) {
    static const RE2 kShape(R"(\s*(.+?)\s*[:=]\s*\[?([^:=\[\]]+)\]?\s*)");
    std::string name;
    std::string list;
    if (!RE2::FullMatch(text, kShape, &name, &list)) return Invalid("expected INPUT:1,3,224,224 or SYMBOL=8");
    GK_ASSIGN_OR_RETURN(const Dims sizes, ParseSizes(list));
    const StatusOr<ValueId> input = FindNamed(graph_, inputs_, "input or symbol", name);
    if (input.ok()) return AddShape(*input, sizes);
    const Dim symbol = Dim::Symbol(name);
    Dims named;
    for (const ValueId each : inputs_) {
      std::ranges::copy_if(graph_.type(each).shape.value_or(Dims()), std::back_inserter(named),
                           [&](const Dim& dim) { return dim == symbol || dim.AsDeclared() == symbol; });
    }
    if (named.empty()) return input.status();
    if (sizes.size() != 1 || !sizes[0].known()) return Invalid("a symbol needs one size");
    for (const Dim& dim : named) GK_RETURN_IF_ERROR(Bind(dim, *sizes[0].constant()));
    return OkStatus();
  }

  void Apply() const {
    for (const ValueId input : inputs_) {
      Type type = graph_.type(input);
      if (!type.shape) continue;
      for (Dim& dim : *type.shape) dim = Fixed(dim, input);
      graph_.SetType(input, type);
    }
  }

 private:
  // What the axes of one declared name were given, and in which inputs.
  struct Shared {
    std::set<int64_t> sizes;
    absl::flat_hash_set<ValueId> inputs;
  };

  Status Bind(const Dim& dim, int64_t size) {
    const int64_t earlier =
        dim.constant() ? *dim.constant() : by_symbol_.try_emplace(dim, size).first->second;
    if (earlier == size) return OkStatus();
    return dim.constant()
               ? Invalid("a dimension of {} cannot become {}", earlier, size)
               : Invalid("{} cannot be both {} and {}", dim.AsDeclared().ToString(), earlier, size);
  }

  Status AddShape(ValueId input, const Dims& sizes) {
    Type type = graph_.type(input);
    if (type.dtype == DType::kUnknown) return Invalid("that input is not a tensor");
    if (!type.shape) type.shape.emplace(sizes.size());
    if (type.rank() != sizes.size())
      return Invalid("that input has the shape {}", ToString(*AsDeclared(type).shape));
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      Dim& dim = (*type.shape)[axis];
      const std::optional<int64_t> size = sizes[axis].constant();
      // The model's constants may rely on that size, in ways that no inference finds.
      if (!size && dim.constant())
        return Invalid("a dimension of {0} cannot be opened; write {0}, or export the model anew",
                       *dim.constant());
      if (!size) continue;
      if (!dim.known()) dim = *size;
      GK_RETURN_IF_ERROR(Bind(dim, *size));
      Shared& shared = by_name_[dim.AsDeclared()];
      shared.sizes.insert(*size);
      shared.inputs.insert(input);
    }
    if (const auto fault = FindFault(type)) return Invalid("{}", *fault);
    graph_.SetType(input, type);
    return OkStatus();
  }

  Dim Fixed(const Dim& dim, ValueId input) const {
    if (const auto own = by_symbol_.find(dim); own != by_symbol_.end()) return own->second;
    const auto shared = by_name_.find(dim.AsDeclared());
    const bool spreads = shared != by_name_.end() && shared->second.sizes.size() == 1 &&
                         !shared->second.inputs.contains(input);
    return spreads ? *shared->second.sizes.begin() : dim;
  }

  Graph& graph_;
  const std::vector<ValueId>& inputs_;
  absl::flat_hash_map<Dim, int64_t> by_symbol_;
  absl::flat_hash_map<Dim, Shared> by_name_;
};

}  // namespace

Status FixInputShapes(Graph& graph, const std::vector<std::string>& shapes) {
  GivenSizes given(graph);
  for (const std::string& text : shapes)
    GK_RETURN_IF_ERROR(At("--input-shape " + Cite(text), given.Add(text)));
  given.Apply();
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
