#include "core/formats/onnx/lookalikes.h"

#include <algorithm>

#include "core/ir/namesakes.h"

namespace graphkiln::onnx {
namespace {

// Namesakes that broadcast against each other form a group, which goes by the least of their symbols.
class SizeGroups {
 public:
  void Note(const Dim& size) {
    const Namesake all = Namesake::Of(size.symbol().value_or(""));
    if (all.numbers.size() == 1) return;
    for (const std::string& number : all.numbers) {
      const std::string a = Find(*size.symbol());
      const std::string b = Find(Namesake{all.name, {number}}.symbol());
      if (a != b) leaders_[std::max(a, b)] = std::min(a, b);
    }
  }

  Type Named(const Type& type) const {
    Type named{type.dtype, type.shape};
    for (Dim& dim : *named.shape) {
      if (const std::optional<std::string> symbol = dim.symbol()) dim = Dim::Symbol(Find(*symbol));
    }
    return named;
  }

 private:
  std::string Find(std::string symbol) const {
    for (auto next = leaders_.find(symbol); next != leaders_.end(); next = leaders_.find(symbol))
      symbol = next->second;
    return symbol;
  }

  absl::flat_hash_map<std::string, std::string> leaders_;
};

// The runtime's inference has no expressions.
bool HasOnlyNamesAndNumbers(const Type& type) {
  return type.dtype != DType::kUnknown && type.shape &&
         std::ranges::all_of(*type.shape, [](const Dim& dim) { return dim.constant() || dim.symbol(); });
}

}  // namespace

ValueList FindLookalikes(const Graph& graph) {
  ValueList values;
  SizeGroups groups;
  for (const NodeId id : graph.region(kMainRegion).nodes) {
    for (const ValueId value : graph.node(id).outputs) {
      if (!value || !graph.type(value).shape) continue;
      for (const Dim& dim : *graph.type(value).shape) groups.Note(dim);
      if (!graph.value(value).is_result() && HasOnlyNamesAndNumbers(graph.type(value)))
        values.push_back(value);
    }
  }
  absl::flat_hash_map<Dims, absl::flat_hash_set<Dims>> by_declared_shape;
  for (const ValueId value : values)
    by_declared_shape[*AsDeclared(graph.type(value)).shape].insert(*groups.Named(graph.type(value)).shape);

  ValueList lookalikes;
  std::ranges::copy_if(values, std::back_inserter(lookalikes), [&](ValueId value) {
    return by_declared_shape[*AsDeclared(graph.type(value)).shape].size() > 1;
  });
  return lookalikes;
}

}  // namespace graphkiln::onnx
