// An executable's table of sizes, both ways.
#pragma once

#include <set>

#include <absl/container/flat_hash_map.h>

#include "core/base/status.h"
#include "core/ir/dim.h"
#include "graphkiln/v1/executable.pb.h"

namespace graphkiln::executable {

using Sizes = google::protobuf::RepeatedPtrField<v1::Size>;

// Each has a kind, and refers only to earlier ones, with as many operands as its operator takes.
Status CheckSizes(const Sizes& sizes);
std::set<std::string> DefinedSymbols(const Sizes& sizes);

// What a dimension cannot express is a symbol of its own here. The sizes have passed CheckSizes.
Dims AsDims(const Sizes& sizes);

// Adds each size once.
class SizeTable {
 public:
  explicit SizeTable(Sizes& sizes) : sizes_(sizes) {}

  void Bind(const std::string& symbol, uint32_t variable);
  // Adds a request's definitions, which have passed CheckSizes. They may use the symbols bound so far.
  Status Define(const Sizes& definitions);
  // Whether a run can work it out from its arguments.
  bool IsComputable(const Dim& size) const;
  // The dimension is known.
  uint32_t Add(const Dim& size);

 private:
  uint32_t Append(v1::Size size);
  uint32_t AddFactor(const Dim::Factor& factor);
  uint32_t Combine(v1::Size::Operator op, const std::vector<uint32_t>& operands);

  Sizes& sizes_;
  absl::flat_hash_map<Dim, uint32_t> positions_;
  absl::flat_hash_map<std::string, uint32_t> computable_symbols_;
};

}  // namespace graphkiln::executable
