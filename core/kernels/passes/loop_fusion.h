// Primitives that run in one nest of loops.
//
// Reductions go by rows or by columns. A row is what the innermost loops cover: its results are at hand for
// further passes over that row. Columns are summed across rows, and nothing in the cluster can read those
// sums.
#pragma once

#include <functional>

#include "core/kernels/ir/axes.h"
#include "core/kernels/targets/target.h"

namespace graphkiln::kernels {

enum class Role : uint8_t { kPlain, kRow, kColumn };

struct Loop {
  Dim size;
  Role role = Role::kPlain;  // Which reductions go along it.

  friend bool operator==(const Loop&, const Loop&) = default;
};

// Which element of a buffer belongs to each point of the loops.
struct AccessPattern {
  Dim offset = 0;
  Dims strides;  // By loop.
  // Of a gather's table: the axes along which its indices move.
  Dims indexed_sizes;
  Dims indexed_strides;

  bool moves_with_every_loop() const { return std::ranges::count(strides, 0) == 0; }

  friend bool operator==(const AccessPattern&, const AccessPattern&) = default;
};

struct Access {
  ValueId buffer;
  uint32_t pattern = 0;  // Among its cluster's, which are few and distinct.

  friend bool operator==(const Access&, const Access&) = default;
};

struct Member {
  NodeId node;
  Role reduces = Role::kPlain;
  absl::InlinedVector<Access, 3> accesses;  // What it reads, in order, and last what it writes.

  const Access& write() const { return accesses.back(); }
  std::span<const Access> reads() const { return {accesses.data(), accesses.size() - 1}; }
};

class Cluster {
 public:
  // Of one elementwise op, gather or reduction, whose layouts are chosen.
  Cluster(const Graph& graph, NodeId id);

  // Both in one nest, in which they touch each element of `shared` together. Nothing if there is none, or if
  // some member would read an element that is not computed at that point.
  static std::optional<Cluster> Join(Cluster first, Cluster second, ValueId shared);

  // Orders the loops for the accesses that go to memory: from the outermost, batch loops, then those that
  // count rows, then the inner ones. The last is the one to vectorise.
  struct Nesting {
    int64_t batch_loops = 0;
    int64_t inner_loops = 1;
  };
  Nesting Arrange(const FusionLimits& limits,
                  const std::function<bool(const Member&, const Access&)>& goes_to_memory);

  const std::vector<Loop>& loops() const { return loops_; }
  const std::vector<Member>& members() const { return members_; }
  const AccessPattern& pattern(const Access& access) const { return patterns_[access.pattern]; }
  // The first that has a stride in every loop; or else the first. Null if none touches the buffer.
  const AccessPattern* AccessTo(ValueId buffer) const;
  void SortMembers(const std::function<size_t(NodeId)>& place) {
    std::ranges::sort(members_, {}, [&](const Member& m) { return place(m.node); });
  }

 private:
  uint32_t Intern(AccessPattern pattern);
  void ForEachAccess(const std::function<void(const AccessPattern&)>& visit) const;
  // Leaves only the patterns that are in use, each once.
  void TidyPatterns();
  bool Has(Role role) const { return std::ranges::count(members_, role, &Member::reduces) > 0; }
  // Loop i becomes old loop order[i], or a new one that nothing moves along where that is negative.
  void Reorder(const Axes& order);
  bool Split(size_t loop, const Dim& inner);
  void Coalesce();
  static bool PairLoops(Cluster& first, Cluster& second, ValueId shared, Axes& partners);
  static bool PairOtherLoops(const Cluster& first, const Cluster& second, Axes& partners);
  bool IsSound() const;
  size_t ChooseVectorLoop(double widest_vector);

  const Graph* graph_ = nullptr;
  std::vector<Loop> loops_;
  std::vector<AccessPattern> patterns_;
  std::vector<Member> members_;
};

}  // namespace graphkiln::kernels
