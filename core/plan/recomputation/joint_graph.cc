#include "core/plan/recomputation/joint_graph.h"

#include <cmath>

#include "core/plan/costs.h"
#include "core/plan/recomputation/min_cut.h"

namespace graphkiln::planning {
namespace {

int64_t CertainBytesOf(const Storage& storage) { return storage.is_optional ? 0 : storage.bytes; }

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
    const std::span<const uint32_t> defined = w_.defines[task];
    const bool can_repeat = !w_.tasks[task].has_effects && RegionsOf(node).empty() && policy != "never" &&
                            !IsSnapshot(graph, w_.node(task)) && !defined.empty() &&
                            std::ranges::none_of(w_.touches[task], is_written) &&
                            std::ranges::none_of(defined, must_stay);
    facts_[task] = {.cost = is_preferred ? 0 : w_.tasks[task].cost,
                    .leader = defined.empty() ? kNoIndex : owners_[defined[0]],
                    .can_repeat = can_repeat,
                    .is_costly = !is_preferred && Has(graph.traits(w_.node(task)), kCostly)};
    // A view goes with what it views: both run again, or neither.
    for (const uint32_t storage : defined) {
      if (owners_[storage] == task || owners_[storage] == kNoIndex) continue;
      facts_[owners_[storage]].can_repeat = facts_[owners_[storage]].can_repeat && can_repeat;
      facts_[task].can_repeat = false;
    }
  }
}

bool JointGraph::IsChosen(const Choice& choice, uint32_t task) const {
  return task < forward_size() && facts_[task].leader != kNoIndex && choice[facts_[task].leader];
}

std::vector<uint32_t> JointGraph::BackwardOrder(const Choice& choice, Choice& is_repeated) const {
  std::vector<uint32_t> order;
  for (uint32_t task = forward_size(); task < w_.tasks.size(); ++task) {
    const size_t first = order.size();
    order.push_back(task);
    for (size_t next = first; next < order.size(); ++next) {
      for (const uint32_t needed : w_.needs[order[next]]) {
        if (!IsChosen(choice, needed) || is_repeated[needed]) continue;
        is_repeated[needed] = true;
        order.push_back(needed);
      }
    }
    std::ranges::sort(std::span(order).subspan(first));
  }
  return order;
}

Outcome JointGraph::Play(const Choice& choice, Effort& effort) const {
  effort.Spend(10 * (w_.needs.item_count() + w_.touches.item_count()));
  Outcome outcome{.choice = Choice(forward_size())};
  const std::vector<uint32_t> backward = BackwardOrder(choice, outcome.choice);
  std::vector<bool> is_needed(forward_size(), false);
  for (uint32_t task = forward_size(); task-- > 0;) {
    if (outcome.choice[task] && !is_needed[task]) continue;
    if (outcome.choice[task]) outcome.cost += facts_[task].cost;
    outcome.order.push_back(task);
    for (const uint32_t needed : w_.needs[task]) is_needed[needed] = true;
  }
  std::ranges::reverse(outcome.order);
  const size_t forward_steps = outcome.order.size();
  outcome.order.insert(outcome.order.end(), backward.begin(), backward.end());
  Measure(forward_steps, outcome);
  for (uint32_t task = 0; task < forward_size(); ++task)
    outcome.choice[task] = outcome.choice[task] && CanRepeat(task);
  return outcome;
}

Choice JointGraph::AllButSaved(const Outcome& outcome) const {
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

// From the end, where a storage's first appearance is its last use.
void JointGraph::Measure(size_t forward_steps, Outcome& outcome) const {
  std::vector<uint8_t> is_live(w_.storages.size());
  int64_t held = 0;
  for (uint32_t storage = 0; storage < is_live.size(); ++storage) {
    is_live[storage] = w_.storages[storage].is_returned ? 1 : 0;
    held += is_live[storage] * w_.storages[storage].bytes;
  }
  for (size_t place = outcome.order.size(); place-- > 0;) {
    const uint32_t task = outcome.order[place];
    if (place == forward_steps) outcome.saved_bytes = held;
    for (const uint32_t storage : w_.touches[task]) {
      if (place < forward_steps && w_.storages[storage].is_optional) continue;
      held += std::exchange(is_live[storage], 1) == 0 ? w_.storages[storage].bytes : 0;
    }
    outcome.peak = std::max(outcome.peak, held + w_.tasks[task].scratch);
    double pressure = static_cast<double>(held + w_.tasks[task].scratch) / static_cast<double>(w_.peak + 1);
    for (int squaring = 0; squaring < 5; ++squaring) pressure *= pressure;
    outcome.pressure += pressure;
    held -= w_.tasks[task].allocates;
    if (w_.tasks[task].is_optional && is_live[w_.defines[task].front()] != 0) {
      held -= w_.storages[w_.defines[task].front()].bytes;
      outcome.cost += w_.tasks[task].cost;
    }
    for (const uint32_t storage : w_.defines[task]) {
      if (owners_[storage] == task) is_live[storage] = 0;
    }
  }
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
    const double worth = std::min<double>(price * static_cast<double>(w_.storages[storage].bytes), kMaxCost);
    network.AddEdge(of_storage(storage), allowed[owner] ? of_task(owner) : FlowNetwork::kSink,
                    static_cast<int64_t>(worth));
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
