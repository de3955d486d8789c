// What a written model's value_info says of the values that its nodes give.
#pragma once

#include <string>

#include <absl/container/flat_hash_set.h>

#include "core/ir/graph.h"
#include "graphkiln/onnx/model.pb.h"

namespace graphkiln::onnx {

enum class StatedShapes : uint8_t { kNone, kLookalikes, kAll };

// Two axes get one name only if they are provably equal, since runtimes share memory by these names.
class ValueInfos {
 public:
  ValueInfos(const Graph& graph, StatedShapes stated);

  bool States(ValueId value) const { return is_stated_[value]; }

  // These two are for a value that it states. An entry keeps the fields that we do not know.
  void Restate(ValueId value, ValueInfoProto& entry) const { WriteType(value, *entry.mutable_type()); }
  std::string SerialisedEntry(ValueId value);

 private:
  // False if it had to leave some out.
  bool ChooseAll();
  bool HasSharedName(const Type& type) const;
  // Empty for a size that gets none.
  std::string NameOf(const Dim& size) const;
  void WriteType(ValueId value, TypeProto& proto) const;

  const Graph& graph_;
  SideTable<ValueId, bool> is_stated_;
  absl::flat_hash_set<std::string> input_names_;
  absl::flat_hash_set<std::string> shared_names_;  // Those that stand for several sizes.
  SideTable<TypeId, std::string> type_fields_;
};

}  // namespace graphkiln::onnx
