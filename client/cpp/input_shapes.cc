#include "client/cpp/input_shapes.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <re2/re2.h>

#include "client/cpp/named_values.h"
#include "core/ir/namesakes.h"

namespace graphkiln::client {
namespace {

bool SplitShape(const std::string& text, std::string& subject, std::string& list) {
  static const RE2 kShape(R"(\s*(.+?)\s*[:=]\s*\[?([^:=\[\]]+)\]?\s*)");
  return RE2::FullMatch(text, kShape, &subject, &list);
}

// A name is a symbol, and "?" unknown.
StatusOr<Dims> ParseSizes(const std::string& text) {
  static const RE2 kProduct(R"([-+?\d\s][-+?\d\sx]*)");  // As in 1x3x224x224. Elsewhere an x is a letter.
  static const RE2 kName(R"([\pL_][\pL\pN_.]*)");
  Dims sizes;
  for (const std::string& item : std::vector<std::string>(absl::StrSplit(text, ','))) {
    const bool is_product = RE2::FullMatch(std::string(absl::StripAsciiWhitespace(item)), kProduct);
    for (const absl::string_view part : absl::StrSplit(item, is_product ? 'x' : ',')) {
      const std::string word(absl::StripAsciiWhitespace(part));
      int64_t size = -1;
      if (RE2::FullMatch(word, kName)) {
        sizes.push_back(word == "None" ? Dim() : Dim::Symbol(word));
      } else if (word == "?" || (absl::SimpleAtoi(word, &size) && size >= -1)) {
        sizes.push_back(size < 0 ? Dim() : size);
      } else {
        return Invalid("{} is neither a size, a name nor ?", Cite(word));
      }
    }
  }
  return sizes;
}

// The sizes that the options give, gathered before any input changes.
class GivenSizes {
 public:
  explicit GivenSizes(Graph& graph) : graph_(graph), inputs_(graph.region(kMainRegion).params) {}

  Status Add(const std::string& text) {
    std::string name;
    std::string list;
    if (!SplitShape(text, name, list)) return Invalid("expected INPUT:1,3,224,224 or SYMBOL=8");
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
    if (sizes.size() != 1 || !sizes[0].constant()) return Invalid("a symbol needs one size");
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
    const int64_t earlier = by_symbol_.try_emplace(dim, size).first->second;
    if (earlier == size) return OkStatus();
    return Invalid("{} cannot be both {} and {}", dim.AsDeclared().ToString(), earlier, size);
  }

  Status AddShape(ValueId input, const Dims& sizes) {
    Type type = graph_.type(input);
    if (!given_.try_emplace(input, sizes).second && given_[input] != sizes)
      return Invalid("that input has been given another shape");
    if (type.dtype == DType::kUnknown) return Invalid("that input is not a tensor");
    if (!type.shape) type.shape.emplace(sizes.size());
    if (type.rank() != sizes.size())
      return Invalid("that input has the shape {}", ToString(*AsDeclared(type).shape));
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      Dim& dim = (*type.shape)[axis];
      const std::optional<int64_t> size = sizes[axis].constant();
      if (const std::optional<std::string> name = sizes[axis].symbol()) {
        if (dim.AsDeclared() != sizes[axis]) dim = NewNamesake(graph_, *name);
        graph_.SetType(input, type);
      } else if (dim.constant() || !dim.known()) {
        dim = sizes[axis];
      }
      if (!size || dim.constant()) continue;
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
  absl::flat_hash_map<ValueId, Dims> given_;
  absl::flat_hash_map<Dim, int64_t> by_symbol_;
  absl::flat_hash_map<Dim, Shared> by_name_;
};

}  // namespace

Status SetInputShapes(Graph& graph, const std::vector<std::string>& shapes) {
  GivenSizes given(graph);
  for (const std::string& text : shapes)
    GK_RETURN_IF_ERROR(At("--input-shape " + Cite(text), given.Add(text)));
  given.Apply();
  return OkStatus();
}

std::string SubjectOfShape(const std::string& shape) {
  std::string subject;
  std::string list;
  return SplitShape(shape, subject, list) ? subject : "";
}

Dim NewNamesake(const Graph& graph, const std::string& name) {
  for (size_t number = 1;; ++number) {
    Dim size = Dim::Symbol(Namesake{name, {std::to_string(number)}}.symbol());
    const auto has_it = [&](ValueId input) {
      return graph.type(input).shape && std::ranges::count(*graph.type(input).shape, size) > 0;
    };
    if (std::ranges::none_of(graph.region(kMainRegion).params, has_it)) return size;
  }
}

}  // namespace graphkiln::client
