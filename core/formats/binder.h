// Turns names into values, for every reader of a format in which nodes refer to values by name.
#pragma once

#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln {

class Binder {
 public:
  explicit Binder(Graph& graph) : graph_(graph) {}

  // What is defined between these two is visible only there.
  Status OpenRegion();
  void CloseRegion();

  // The name may be defined later. An empty one is an input that was left out.
  ValueId Use(std::string_view text);
  StatusOr<ValueId> Define(std::string_view text);
  // The same, but may hide a value of a region around this one. One of the two must then be renamed.
  StatusOr<ValueId> DefineHiding(std::string_view text);
  // "None" if the name is not defined.
  ValueId Find(std::string_view text) const;

  // Refuses a value that was used and never defined. Then sorts, migrates and verifies the graph.
  Status Finish();

 private:
  static constexpr uint32_t kUndefined = 0;
  struct Binding {
    ValueId value;
    uint32_t depth = kUndefined;  // Of the region that defines it, from 1.
  };
  struct Replaced {
    Name name;
    Binding earlier;
  };

  ValueId Bind(Name name, ValueId value, Binding earlier);
  uint32_t depth() const { return static_cast<uint32_t>(regions_.size()); }

  Graph& graph_;
  SideTable<Name, Binding> bindings_;
  std::vector<std::vector<Replaced>> regions_;
  std::vector<ValueId> used_early_;
};

// Names a node that is not in the graph yet as the place of an error.
Status AtNode(std::string_view op, std::string_view name, const Status& status);

}  // namespace graphkiln
