// Which values may lie in the same memory, and who can see or change it.
#pragma once

#include <cstdint>
#include <span>

#include "core/ir/graph.h"

namespace graphkiln {

class SharedMemory {
 public:
  // `nodes` are all that the graph has. With none, nothing is known to be written, returned or held.
  SharedMemory(const Graph& graph, std::span<const NodeId> nodes);

  // Some node may change it in place.
  bool IsWritten(ValueId value) const { return (RolesOf(value) & kWritten) != 0; }
  // The same, leaving aside what the caller may do between the forward and the backward pass.
  bool IsWrittenByOp(ValueId value) const { return (RolesOf(value) & kWrittenByOp) != 0; }
  // The caller gets it as a result, and is then free to change it.
  bool IsReturned(ValueId value) const { return (RolesOf(value) & kReturned) != 0; }
  // It is returned, or was there before the run: an input, a constant, or a value of the load stage.
  bool OutlivesRun(ValueId value) const { return (RolesOf(value) & (kReturned | kHeld)) != 0; }

  void Join(ValueId a, ValueId b);

 private:
  enum Role : uint8_t { kWritten = 1, kReturned = 2, kHeld = 4, kWrittenByOp = 8 };

  void JoinAliases(const Graph& graph, NodeId id);
  ValueId Find(ValueId value) const;
  uint8_t RolesOf(ValueId value) const { return roles_[Find(value)]; }

  mutable SideTable<ValueId, ValueId> parents_;  // Disjoint sets. Find shortens paths.
  SideTable<ValueId, uint8_t> roles_;            // Of each set, at its root.
};

}  // namespace graphkiln
