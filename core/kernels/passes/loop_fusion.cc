#include "core/kernels/passes/loop_fusion.h"

#include "core/kernels/ir/queries.h"
#include "core/kernels/ir/strided.h"

namespace graphkiln::kernels {
namespace {

constexpr size_t kMostLoopsInNest = 16;
// Along any other loop than its table's rows, a gather goes element by element. It counts as so many loads.
constexpr double kWeightOfGather = 8;

AccessPattern PatternFor(const Graph& graph, ValueId value) {
  AccessPattern pattern{.strides = Strided::Whole(graph, value).strides};
  if (RootOf(graph, value) != value)
    pattern.offset = SizeOf(graph.node(graph.value(value).producer).attributes, kOffset);
  return pattern;
}

void SplitOffIndexedAxes(AccessPattern& table, const Dims& shape, size_t loops) {
  const auto count = static_cast<ptrdiff_t>(shape.size() - loops);
  table.indexed_sizes.assign(shape.begin(), shape.begin() + count);
  table.indexed_strides.assign(table.strides.begin(), table.strides.begin() + count);
  table.strides.erase(table.strides.begin(), table.strides.begin() + count);
}

}  // namespace

Cluster::Cluster(const Graph& graph, NodeId id) : graph_(&graph) {
  const Node& node = graph.node(id);
  Member member{.node = id};
  ValueList touched = node.inputs;
  touched.push_back(node.outputs[0]);
  for (const ValueId value : touched) {
    member.accesses.push_back({RootOf(graph, value), static_cast<uint32_t>(patterns_.size())});
    patterns_.push_back(PatternFor(graph, value));
  }

  const bool gathers = KindOf(PrimOf(graph, id)) == Kind::kIndexing;
  const Strided input = Strided::Whole(graph, gathers ? node.outputs[0] : node.inputs[0]);
  if (gathers) SplitOffIndexedAxes(patterns_[0], ShapeOf(graph, node.inputs[0]), input.shape.size());
  for (const Dim& size : input.shape) loops_.push_back({size});
  Axes order = input.Order();
  std::erase_if(order, [&](int64_t axis) { return input.shape[axis].Is(1); });
  if (const Axes reduced = IntsOf(node, kAxes); !reduced.empty()) {
    member.reduces = std::ranges::count(reduced, order.back()) > 0 ? Role::kRow : Role::kColumn;
    for (const int64_t axis : reduced) {
      loops_[axis].role = member.reduces;
      patterns_.back().strides[axis] = 0;
    }
  }
  members_.push_back(std::move(member));
  Reorder(order);
  TidyPatterns();
  Coalesce();
}

uint32_t Cluster::Intern(AccessPattern pattern) {
  const size_t index = std::ranges::find(patterns_, pattern) - patterns_.begin();
  if (index == patterns_.size()) patterns_.push_back(std::move(pattern));
  return index;
}

void Cluster::TidyPatterns() {
  const std::vector<AccessPattern> all = std::exchange(patterns_, {});
  for (Member& member : members_) {
    for (Access& access : member.accesses) access.pattern = Intern(all[access.pattern]);
  }
}

void Cluster::ForEachAccess(const std::function<void(const AccessPattern&)>& visit) const {
  for (const Member& member : members_) {
    for (const Access& access : member.accesses) visit(pattern(access));
  }
}

const AccessPattern* Cluster::AccessTo(ValueId buffer) const {
  const AccessPattern* first = nullptr;
  for (const Member& member : members_) {
    for (const Access& access : member.accesses) {
      if (access.buffer != buffer) continue;
      if (pattern(access).moves_with_every_loop()) return &pattern(access);
      if (!first) first = &pattern(access);
    }
  }
  return first;
}

void Cluster::Reorder(const Axes& order) {
  const auto pick = [&]<typename Item>(std::vector<Item>& items, const Item& added) {
    std::vector<Item> picked;
    picked.reserve(order.size());
    for (const int64_t old : order) picked.push_back(old < 0 ? added : items[old]);
    items = std::move(picked);
  };
  pick(loops_, Loop{1});
  for (AccessPattern& pattern : patterns_) pick(pattern.strides, Dim(0));
}

// The loop keeps its strides and gets the inner size. The rest of it becomes a new last loop.
bool Cluster::Split(size_t loop, const Dim& inner) {
  const Dim outer = loops_[loop].size.ExactDiv(inner);
  if (!outer.known() || outer.Is(0) || loops_.size() >= kMostLoopsInNest) return false;
  loops_[loop].size = inner;
  loops_.push_back({outer, loops_[loop].role});
  bool is_known = true;
  for (AccessPattern& pattern : patterns_)
    is_known &= pattern.strides.emplace_back(pattern.strides[loop] * inner).known();
  return is_known;
}

void Cluster::Coalesce() {
  const auto continues = [&](size_t outer, size_t inner) {
    return outer != inner && loops_[outer].role == loops_[inner].role &&
           (loops_[outer].size * loops_[inner].size).known() &&
           std::ranges::all_of(patterns_, [&](const AccessPattern& pattern) {
             return ProvablyEqual(pattern.strides[outer], pattern.strides[inner] * loops_[inner].size);
           });
  };
  for (size_t outer = loops_.size(); outer-- > 0;) {
    for (size_t inner = 0; inner < loops_.size(); ++inner) {
      if (!continues(outer, inner)) continue;
      loops_[inner].size = loops_[inner].size * loops_[outer].size;
      Axes others = AxesBetween(0, std::ssize(loops_));
      std::erase(others, outer);
      Reorder(others);
      outer = loops_.size();
      break;
    }
  }
}

// Splits loops until each that moves through `shared` in the first has a partner in the second, with its size
// and its stride. `partners` is by loop of the first, and negative for the others.
bool Cluster::PairLoops(Cluster& first, Cluster& second, ValueId shared, Axes& partners) {
  const AccessPattern& ours = *first.AccessTo(shared);
  const AccessPattern& theirs = *second.AccessTo(shared);
  if (ours.offset != theirs.offset) return false;
  partners.assign(first.loops_.size(), -1);
  for (size_t loop = 0; loop < partners.size();) {
    const auto found = std::ranges::find(theirs.strides, ours.strides[loop]);
    const int64_t partner = found - theirs.strides.begin();
    if (partners[loop] >= 0 || ours.strides[loop].Is(0) || found == theirs.strides.end() ||
        std::ranges::count(partners, partner) > 0) {
      ++loop;
      continue;
    }
    const Dim size = first.loops_[loop].size;
    const Dim other = second.loops_[partner].size;
    if (size != other &&
        !(size.ExactDiv(other).known() ? first.Split(loop, other) : second.Split(partner, size)))
      return false;
    partners.resize(first.loops_.size(), -1);
    partners[loop] = partner;
    loop = 0;
  }
  const auto moving = [](const AccessPattern& access) {
    return std::ssize(access.strides) - std::ranges::count(access.strides, 0);
  };
  const int64_t paired = std::ssize(partners) - std::ranges::count(partners, -1);
  return paired == moving(ours) && paired == moving(theirs);
}

// The rest of the second's loops get any that are left of their size.
bool Cluster::PairOtherLoops(const Cluster& first, const Cluster& second, Axes& partners) {
  for (size_t loop = 0; loop < second.loops_.size(); ++loop) {
    if (std::ranges::count(partners, loop) > 0) continue;
    size_t ours = 0;
    while (ours < partners.size() &&
           (partners[ours] >= 0 || first.loops_[ours].size != second.loops_[loop].size))
      ++ours;
    if (ours == partners.size()) return false;
    partners[ours] = static_cast<int64_t>(loop);
  }
  return true;
}

std::optional<Cluster> Cluster::Join(Cluster first, Cluster second, ValueId shared) {
  if (!first.Has(Role::kRow) && second.Has(Role::kRow)) std::swap(first, second);
  Axes partners;
  if (!PairLoops(first, second, shared, partners) || !PairOtherLoops(first, second, partners))
    return std::nullopt;
  const bool is_smaller = std::ranges::count(partners, -1) > 0;
  second.Reorder(partners);
  for (size_t loop = 0; loop < partners.size(); ++loop) {
    Role& role = first.loops_[loop].role;
    const Role other = second.loops_[loop].role;
    // What has fewer loops must run once for each row.
    if (is_smaller && ((partners[loop] < 0) != (role == Role::kRow) || other != Role::kPlain))
      return std::nullopt;
    for (const Role kind : {Role::kRow, Role::kColumn}) {
      if (first.Has(kind) && second.Has(kind) && (role == kind) != (other == kind)) return std::nullopt;
    }
    if (role != Role::kPlain && other != Role::kPlain && role != other) return std::nullopt;
    role = std::max(role, other);
  }
  std::vector<uint32_t> renumbered;
  renumbered.reserve(second.patterns_.size());
  for (AccessPattern& pattern : second.patterns_) renumbered.push_back(first.Intern(std::move(pattern)));
  first.members_.reserve(first.members_.size() + second.members_.size());
  for (Member& member : second.members_) {
    for (Access& access : member.accesses) access.pattern = renumbered[access.pattern];
    first.members_.push_back(std::move(member));
  }
  first.Coalesce();
  return first.IsSound() ? std::optional(std::move(first)) : std::nullopt;
}

bool Cluster::IsSound() const {
  if (Has(Role::kColumn) && std::ranges::count(loops_, Role::kRow, &Loop::role) > 1) return false;
  absl::flat_hash_map<ValueId, const Member*> writers;
  for (const Member& member : members_) writers[member.write().buffer] = &member;
  return std::ranges::all_of(members_, [&](const Member& member) {
    return std::ranges::all_of(member.reads(), [&](const Access& read) {
      const auto writer = writers.find(read.buffer);
      return writer == writers.end() ||
             (writer->second->reduces != Role::kColumn && writer->second->write() == read);
    });
  });
}

size_t Cluster::ChooseVectorLoop(double widest_vector) {
  std::pair<double, size_t> best(-1, 0);
  for (size_t loop = 0; loop < loops_.size(); ++loop) {
    if (loops_[loop].role != (Has(Role::kRow) ? Role::kRow : Role::kPlain)) continue;
    double score = 0;
    ForEachAccess([&](const AccessPattern& access) {
      if (access.strides[loop].Is(1)) score += access.indexed_sizes.empty() ? 1 : kWeightOfGather;
    });
    best =
        std::max(best, {(score + 0.1) * std::min(graph_->Estimate(loops_[loop].size), widest_vector), loop});
  }
  return best.second;
}

Cluster::Nesting Cluster::Arrange(const FusionLimits& limits,
                                  const std::function<bool(const Member&, const Access&)>& goes_to_memory) {
  for (Member& member : members_) {
    for (Access& access : member.accesses) {
      if (goes_to_memory(member, access)) continue;
      AccessPattern still = pattern(access);
      std::ranges::fill(still.strides, 0);
      access.pattern = Intern(std::move(still));
    }
  }
  TidyPatterns();
  Coalesce();
  if (loops_.empty()) Reorder({-1});

  const size_t vector_loop = ChooseVectorLoop(limits.widest_vector);
  std::vector<std::pair<int, double>> places(loops_.size());
  for (size_t loop = 0; loop < loops_.size(); ++loop) {
    const Role role = loops_[loop].role;
    places[loop].first = loop == vector_loop
                             ? 3
                             : static_cast<int>(role != Role::kPlain) + static_cast<int>(role == Role::kRow);
    ForEachAccess(
        [&](const AccessPattern& access) { places[loop].second -= graph_->Estimate(access.strides[loop]); });
  }
  Axes order = AxesBetween(0, std::ssize(loops_));
  std::ranges::stable_sort(order, {}, [&](int64_t loop) { return places[loop]; });
  Reorder(order);

  Nesting nesting{.inner_loops = std::max<int64_t>(std::ranges::count(loops_, Role::kRow, &Loop::role), 1)};
  if (Has(Role::kColumn)) {
    nesting.batch_loops = std::ranges::find(loops_, Role::kColumn, &Loop::role) - loops_.begin();
  } else if (!Has(Role::kRow) && loops_.size() > 2 &&
             graph_->Estimate(loops_[loops_.size() - 2].size) <= limits.short_loop) {
    nesting.inner_loops = 2;
  }
  return nesting;
}

}  // namespace graphkiln::kernels
