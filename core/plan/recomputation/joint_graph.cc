#include "core/plan/recomputation/joint_graph.h"

#include <cmath>

#include "core/plan/recomputation/min_cut.h"

namespace graphkiln::planning {
namespace {

constexpr int kMostOpsPerStretch = 24;

// The fusible tasks that lead to a recomputed value from values in memory. While they are few and read one
// large tensor, running them costs a kernel no more than reading their result would.
struct Formula {
  uint32_t source = kNoIndex;  // The storage of that tensor.
  int ops = 0;
  bool is_cheap = true;

  void Read(const Formula& operand) {
    ops = std::min(ops + operand.ops, kMostOpsPerStretch + 1);
    is_cheap = is_cheap && operand.is_cheap && ops <= kMostOpsPerStretch &&
               (source == kNoIndex || source == operand.source);
    source = operand.source;
  }
};

int64_t CertainBytesOf(const Storage& storage) { return storage.is_optional ? 0 : storage.bytes; }

// Appends `task`, and before it all that it needs through tasks which `claim` accepts. That accepts each
// once.
void AppendWithNeeds(const Workload& workload, uint32_t task, std::vector<uint32_t>& order, auto claim) {
  const size_t first = order.size();
  order.push_back(task);
  for (size_t next = first; next < order.size(); ++next) {
    for (const uint32_t needed : workload.needs[order[next]]) {
      if (claim(needed)) order.push_back(needed);
    }
  }
  std::ranges::sort(std::span(order).subspan(first));
}

}  // namespace

JointGraph::JointGraph(const Graph& graph, const Workload& workload)
    : w_(workload), facts_(workload.backward_start), owners_(workload.storages.size(), kNoIndex) {
  for (uint32_t task = 0; task < forward_size(); ++task) {
    for (const uint32_t storage : w_.defines[task]) {
      if (owners_[storage] == kNoIndex && w_.storages[storage].owners == 1 && !w_.storages[storage].is_held)
        owners_[storage] = task;
    }
  }
  FindRepeatable(graph);
  FindOutsideViews();
  ChargeForStores();

  std::vector<bool> serves_forward(forward_size() + 1, false);
  for (uint32_t task = forward_size() + 1; task-- > 0;) {
    if (task == forward_size() || w_.tasks[task].has_effects) serves_forward[task] = true;
    if (!serves_forward[task]) {
      facts_[task].cost = 0;
      facts_[task].is_costly = false;
      continue;
    }
    for (const uint32_t needed : w_.needs[task]) serves_forward[needed] = true;
  }
}

void JointGraph::FindRepeatable(const Graph& graph) {
  const auto is_written = [&](uint32_t storage) { return w_.storages[storage].is_written; };
  const auto must_stay = [&](uint32_t storage) {
    return owners_[storage] == kNoIndex || w_.storages[storage].is_returned ||
           w_.storages[storage].is_unsized;
  };
  for (uint32_t task = 0; task < forward_size(); ++task) {
    const Node& node = graph.node(w_.node(task));
    const std::string policy = AttributeOr(node.attributes, kRecomputeAttribute, std::string());
    const bool is_preferred = policy == "prefer";
    has_preferences_ |= is_preferred;
    has_fusible_ |= IsFusible(task);
    const std::span<const uint32_t> defined = w_.defines[task];
    const bool can_repeat = !w_.tasks[task].has_effects && RegionsOf(node).empty() && policy != "never" &&
                            !IsSnapshot(graph, w_.node(task)) && !defined.empty() &&
                            std::ranges::none_of(w_.touches[task], is_written) &&
                            std::ranges::none_of(defined, must_stay);
    facts_[task] = {.cost = is_preferred ? 0 : w_.tasks[task].cost,
                    .leader = defined.empty() ? kNoIndex : owners_[defined[0]],
                    .can_repeat = can_repeat,
                    .is_costly = !is_preferred && Has(graph.traits(w_.node(task)), kCostly),
                    .is_reduction = Has(graph.traits(w_.node(task)), kReduction)};
    // A view goes with what it views: both run again, or neither.
    for (const uint32_t storage : defined) {
      if (owners_[storage] == task || owners_[storage] == kNoIndex) continue;
      facts_[owners_[storage]].can_repeat = facts_[owners_[storage]].can_repeat && can_repeat;
      facts_[task].can_repeat = false;
    }
  }
}

void JointGraph::FindOutsideViews() {
  for (uint32_t reader = forward_size(); reader < w_.tasks.size(); ++reader) {
    for (const uint32_t needed : w_.needs[reader]) {
      const uint32_t viewed =
          needed < forward_size() && !IsFusible(needed) ? facts_[needed].leader : kNoIndex;
      if (viewed != kNoIndex && viewed != needed) facts_[viewed].is_viewed_outside = true;
    }
  }
}

// A backward step that is not fusible reads only memory, so a kernel must write the recomputed value for it.
void JointGraph::ChargeForStores() {
  std::vector<bool> is_stored(forward_size());
  for (uint32_t reader = forward_size(); reader < w_.tasks.size(); ++reader) {
    for (const uint32_t storage : w_.touches[reader]) {
      if (!IsFusible(reader) && owners_[storage] != kNoIndex) is_stored[owners_[storage]] = true;
    }
  }
  for (uint32_t task = 0; task < forward_size(); ++task) {
    if (!is_stored[task] || !IsFusible(task) || facts_[task].cost == 0) continue;
    facts_[task].cost +=
        CappedCost(w_.costs.launch + w_.costs.Traffic(2 * static_cast<double>(BytesOf(task))));
  }
}

bool JointGraph::IsChosen(const Choice& choice, uint32_t task) const {
  return task < forward_size() && facts_[task].leader != kNoIndex && choice[facts_[task].leader];
}

std::vector<uint32_t> JointGraph::BackwardOrder(const Choice& choice, Choice& is_repeated) const {
  std::vector<uint32_t> order;
  for (uint32_t task = forward_size(); task < w_.tasks.size(); ++task) {
    AppendWithNeeds(w_, task, order, [&](uint32_t needed) {
      if (!IsChosen(choice, needed) || is_repeated[needed]) return false;
      is_repeated[needed] = true;
      return true;
    });
  }
  return order;
}

std::vector<Repeat> JointGraph::RepeatsInKernels(const Choice& choice) const {
  std::vector<Repeat> repeats(forward_size());
  std::vector<Formula> formulas(forward_size());
  for (uint32_t task = 0; task < forward_size(); ++task) {
    const uint32_t leader = facts_[task].leader;
    if (!IsChosen(choice, task) || !IsFusible(task) || !SuitsKernels(leader)) continue;
    if (leader != task) {
      repeats[task] = repeats[leader];
      continue;
    }
    formulas[task] = {.ops = 1, .is_cheap = !facts_[task].is_reduction};
    for (const uint32_t storage : w_.touches[task]) {
      const uint32_t owner = owners_[storage];
      const bool is_small =
          4 * (w_.storages[storage].bytes + w_.storages[storage].held_bytes) < BytesOf(task);
      if (owner == task || is_small) continue;
      const bool is_computed = owner != kNoIndex && repeats[owner] != Repeat::kNever;
      formulas[task].Read(is_computed ? formulas[owner] : Formula{.source = storage});
    }
    repeats[task] = formulas[task].is_cheap ? Repeat::kPerStretch : Repeat::kOnce;
  }
  return repeats;
}

// `backward` has each task once. Those that repeat per stretch move to every stretch that needs them.
std::vector<uint32_t> JointGraph::SpreadOverStretches(std::span<const uint32_t> backward,
                                                      const Choice& choice) const {
  std::vector<Repeat> repeats = RepeatsInKernels(choice);
  repeats.resize(w_.tasks.size());
  std::vector<uint32_t> latest_stretches(forward_size());
  uint32_t stretch = 1;
  std::vector<uint32_t> order;
  for (const uint32_t task : backward) {
    if (repeats[task] == Repeat::kPerStretch) continue;
    AppendWithNeeds(w_, task, order, [&](uint32_t needed) {
      return repeats[needed] == Repeat::kPerStretch &&
             std::exchange(latest_stretches[needed], stretch) != stretch;
    });
    if (!IsFusible(task)) ++stretch;
  }
  return order;
}

// A sweep goes before all the chosen tasks that one backward task needs, so that none of them is held
// meanwhile.
std::vector<uint32_t> JointGraph::WithSweeps(std::span<const uint32_t> backward, const Choice& choice,
                                             const Choice& deferrable) const {
  const auto is_deferred = [&](uint32_t task) {
    return IsChosen(deferrable, task) && !IsChosen(choice, task);
  };
  std::vector<bool> is_held(w_.tasks.size());
  std::vector<size_t> latest_sweeps(forward_size());
  std::vector<uint32_t> order;
  for (size_t first = 0, end = 1; first < backward.size(); first = end++) {
    while (backward[end - 1] < forward_size()) ++end;
    const std::span<const uint32_t> group = backward.subspan(first, end - first);
    const auto claim = [&](uint32_t task) {
      return (is_deferred(task) || IsChosen(choice, task)) && !is_held[task] &&
             std::exchange(latest_sweeps[task], end) != end;
    };
    const size_t start = order.size();
    for (const uint32_t task : group) {
      for (const uint32_t needed : w_.needs[task]) {
        if (is_deferred(needed) && claim(needed)) AppendWithNeeds(w_, needed, order, claim);
      }
    }
    std::ranges::sort(std::span(order).subspan(start));
    for (const uint32_t task : std::span(order).subspan(start)) is_held[task] = is_deferred(task);
    for (const uint32_t task : group) is_held[order.emplace_back(task)] = true;
  }
  return order;
}

Outcome JointGraph::Play(const Choice& choice, const Choice& deferrable, Effort& effort) const {
  effort.Spend(10 * (w_.needs.item_count() + w_.touches.item_count()));
  Outcome outcome{.choice = Choice(forward_size()), .deferrable = deferrable};
  std::vector<uint32_t> backward = BackwardOrder(choice, outcome.choice);
  if (has_fusible_) backward = SpreadOverStretches(backward, outcome.choice);
  if (!deferrable.empty()) {
    backward = WithSweeps(backward, choice, deferrable);
    outcome.choice.assign(forward_size(), false);
    for (const uint32_t task : backward) {
      if (task >= forward_size()) continue;
      if (outcome.choice[task]) outcome.cost += w_.tasks[task].cost;
      outcome.choice[task] = true;
    }
  }
  std::vector<bool> is_needed(forward_size(), false);
  for (uint32_t task = forward_size(); task-- > 0;) {
    if (outcome.choice[task] && !is_needed[task]) continue;
    if (outcome.choice[task]) outcome.cost += facts_[task].cost;
    outcome.order.push_back(task);
    for (const uint32_t needed : w_.needs[task]) is_needed[needed] = true;
  }
  std::ranges::reverse(outcome.order);
  outcome.order.insert(outcome.order.end(), backward.begin(), backward.end());
  static_cast<Footprint&>(outcome) = MeasureFootprint(w_, owners_, outcome.order);
  outcome.cost += outcome.snapshot_cost;
  for (uint32_t task = 0; task < forward_size(); ++task)
    outcome.choice[task] = (deferrable.empty() ? outcome.choice[task] : choice[task]) && CanRepeat(task);
  return outcome;
}

Choice JointGraph::AllButSaved(const Outcome& outcome) const {
  if (!outcome.deferrable.empty()) return outcome.choice;
  Choice choice(forward_size());
  for (uint32_t task = 0; task < forward_size(); ++task) choice[task] = CanRepeat(task);
  for (auto task = std::ranges::find(outcome.order, forward_size()); task != outcome.order.end(); ++task) {
    for (const uint32_t needed : w_.needs[*task]) {
      if (IsChosen(choice, needed) && !IsChosen(outcome.choice, needed))
        choice[facts_[needed].leader] = false;
    }
  }
  return choice;
}

// A storage on the source's side is needed in the backward pass, and a task there runs again. A needed
// storage whose task does not is saved.
std::optional<Choice> JointGraph::CheapestAt(double price, const Choice& allowed, Effort& effort) const {
  const auto of_task = [](uint32_t task) { return 2 + task; };
  const auto of_storage = [&](uint32_t storage) { return 2 + forward_size() + storage; };
  FlowNetwork network(of_storage(w_.storages.size()));
  for (uint32_t storage = 0; storage < owners_.size(); ++storage) {
    const uint32_t owner = owners_[storage];
    if (owner == kNoIndex || w_.storages[storage].is_returned) continue;
    if (w_.storages[storage].last_step > w_.tasks[forward_size()].first_step)
      network.AddEdge(FlowNetwork::kSource, of_storage(storage), FlowNetwork::kUnlimited);
    const int64_t to_make = w_.tasks[owner].is_optional ? w_.tasks[owner].cost : 0;
    network.AddEdge(of_storage(storage), allowed[owner] ? of_task(owner) : FlowNetwork::kSink,
                    to_make + CappedCost(price * static_cast<double>(w_.storages[storage].bytes)));
  }
  for (uint32_t task = 0; task < forward_size(); ++task) {
    if (!allowed[task]) continue;
    network.AddEdge(of_task(task), FlowNetwork::kSink, facts_[task].cost);
    for (const uint32_t storage : w_.touches[task]) {
      if (owners_[storage] != task)
        network.AddEdge(of_task(task), of_storage(storage), FlowNetwork::kUnlimited);
    }
  }
  const std::optional<std::vector<bool>> side = network.Cut(effort);
  if (!side) return std::nullopt;
  return Choice(side->begin() + of_task(0), side->begin() + of_task(forward_size()));
}

Choice JointGraph::Split(Choice allowed, size_t parts) const {
  std::vector<uint32_t> last_tasks(w_.storages.size());  // In the forward pass.
  int64_t total = 0;
  for (uint32_t task = 0; task < forward_size(); ++task) {
    for (const uint32_t storage : w_.touches[task]) last_tasks[storage] = task;
    total += w_.tasks[task].allocates;
  }
  // For each boundary between two parts, the narrowest place within half a part of it. The latest wins
  // a tie, since the last part is recomputed while the most is saved.
  std::vector<std::pair<int64_t, uint32_t>> narrowest(parts + 1, {INT64_MAX, 0});
  int64_t allocated = 0;
  int64_t held = 0;
  for (uint32_t task = 0; task < forward_size() && total > 0; ++task) {
    allocated += w_.tasks[task].allocates;
    for (const uint32_t storage : w_.touches[task]) {
      if (owners_[storage] == task) held += CertainBytesOf(w_.storages[storage]);
      if (owners_[storage] != kNoIndex && last_tasks[storage] == task)
        held -= CertainBytesOf(w_.storages[storage]);
    }
    auto& best = narrowest[std::lround(static_cast<double>(allocated) / static_cast<double>(total) *
                                       static_cast<double>(parts))];
    if (held <= best.first) best = {held, task};
  }
  std::vector<uint32_t> places;
  for (size_t boundary = 1; boundary < parts; ++boundary) {
    if (narrowest[boundary].first < INT64_MAX) places.push_back(narrowest[boundary].second);
  }
  for (uint32_t storage = 0; storage < owners_.size(); ++storage) {
    const auto place = std::ranges::lower_bound(places, owners_[storage]);
    if (place != places.end() && *place < last_tasks[storage]) allowed[owners_[storage]] = false;
  }
  return allowed;
}

}  // namespace graphkiln::planning
