#include "core/plan/workload.h"

#include "core/plan/guarded_inputs.h"

namespace graphkiln::planning {
namespace {

// A value, as one step gives it or as it was there before the run.
struct Definition {
  uint32_t task = kNoIndex;
  uint32_t parent = 0;           // Disjoint sets of those that may share memory.
  uint32_t whole_of = kNoIndex;  // The allocation whose every element it has, in order.
  uint32_t storage = kNoIndex;
  int64_t held_bytes = 0;        // If it was there before the run.
  uint32_t replaces = kNoIndex;  // The definition of the same value before it.
  bool is_replaced = false;
};

struct Access {
  uint32_t definition = 0;
  uint32_t until = 0;  // The last step that needs it.
  bool writes = false;
  bool defines = false;
};

class WorkloadBuilder {
 public:
  WorkloadBuilder(const Graph& graph, const ValueSizes& sizes, Workload& workload)
      : graph_(graph), sizes_(sizes), w_(workload), latest_(graph.value_capacity()) {}

  void Build(Halves halves) {
    Nest();
    for (uint32_t step = 0; step < w_.steps.size(); step = ends_[step]) AddTask(step);
    first_accesses_.push_back(accesses_.size());
    GatherStorages();
    if (halves == Halves::kOpen && w_.backward_start != kNoIndex) FindOptionalStorages();
    OrderTasks(halves);
    FindDonors();
    MeasureHeights();
    MeasureHalves();
    for (const auto& [allocation, input] : overwritable_) OfferOverwrite(w_.allocations[allocation], input);
  }

 private:
  void Nest() {
    ends_.resize(w_.steps.size());
    std::iota(ends_.begin(), ends_.end(), 1);
    if (!graph_.has_bodies()) return;
    for (uint32_t step = 0; step < w_.steps.size(); ++step) {
      step_of_[w_.steps[step]] = step;
      for (RegionId region = graph_.node(w_.steps[step]).region; region != kMainRegion;
           region = graph_.parent(region)) {
        ends_[step_of_[graph_.region(region).owner]] = step + 1;
      }
    }
  }

  // A body may run again, so what it reads from outside stays until its owner ends.
  uint32_t NeededUntil(ValueId value, RegionId reader, uint32_t step) const {
    for (; reader != graph_.value(value).region && reader != kMainRegion; reader = graph_.parent(reader))
      step = step_of_[graph_.region(reader).owner];
    return ends_[step] - 1;
  }

  uint32_t Define(ValueId value, uint32_t task) {
    const auto id = static_cast<uint32_t>(definitions_.size());
    definitions_.push_back(
        {.task = task, .parent = id, .held_bytes = task == kNoIndex ? sizes_.bytes(value).value_or(0) : 0});
    if (const uint32_t earlier = std::exchange(latest_[value], id + 1); earlier > 0) {
      definitions_[id].replaces = earlier - 1;
      definitions_[earlier - 1].is_replaced = true;
    }
    return id;
  }

  uint32_t Latest(ValueId value) { return latest_[value] > 0 ? latest_[value] - 1 : Define(value, kNoIndex); }

  uint32_t Root(uint32_t id) {
    while (definitions_[id].parent != id)
      id = definitions_[id].parent = definitions_[definitions_[id].parent].parent;
    return id;
  }

  void Join(uint32_t a, uint32_t b) { definitions_[Root(b)].parent = Root(a); }

  void AddTask(uint32_t first_step) {
    first_accesses_.push_back(accesses_.size());
    Task& task = w_.tasks.emplace_back(Task{.first_step = first_step, .end_step = ends_[first_step]});
    for (uint32_t step = first_step; step < task.end_step; ++step) {
      const Traits traits = graph_.traits(w_.steps[step]);
      task.has_effects |= HasEffects(traits);
      task.is_collective |= Has(traits, kCollective);
      task.cost += CostOf(graph_, sizes_, w_.costs, w_.steps[step]);
      AddOutputs(step, AddInputs(step));
    }
    for (uint32_t step = first_step; graph_.has_bodies() && step < task.end_step; ++step) {
      for (const RegionId body : RegionsOf(graph_.node(w_.steps[step]))) {
        for (const ValueId result : graph_.region(body).results)
          accesses_.push_back({Latest(result), NeededUntil(result, body, step)});
      }
    }
    const Traits traits = graph_.traits(w_.steps[first_step]);
    if (Has(traits, kStartsBackward) && HasEffects(traits) && w_.backward_start == kNoIndex)
      w_.backward_start = w_.tasks.size() - 1;
  }

  // Gives an input that the outputs may share memory with.
  uint32_t AddInputs(uint32_t step) {
    const Node& node = graph_.node(w_.steps[step]);
    const Traits traits = graph_.traits(w_.steps[step]);
    const OpDef* def = graph_.op(node.op).def;
    const std::set<int64_t> guarded = GuardedInputsOf(graph_, w_.steps[step]);
    uint32_t viewed = kNoIndex;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i]) continue;
      const uint32_t input = Latest(node.inputs[i]);
      const bool is_exposed = i == 0 || !Has(traits, kOnlyFirstInput);
      const bool is_updated = def != nullptr && def->updated.contains(i) && node.outputs.size() > 1;
      const bool is_written =
          is_exposed && Has(traits, kWritesInput) && !guarded.contains(static_cast<int64_t>(i));
      accesses_.push_back({input, NeededUntil(node.inputs[i], node.region, step), is_updated || is_written});
      if (!is_exposed || !Has(traits, kView)) continue;
      if (viewed == kNoIndex) viewed = input;
      Join(viewed, input);
    }
    return viewed;
  }

  void AddOutputs(uint32_t step, uint32_t viewed) {
    const Node& node = graph_.node(w_.steps[step]);
    const Traits traits = graph_.traits(w_.steps[step]);
    for (uint32_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId value = node.outputs[i];
      if (!value) continue;
      const uint32_t output = Define(value, w_.tasks.size() - 1);
      accesses_.push_back({.definition = output, .until = ends_[step] - 1, .defines = true});
      if (viewed != kNoIndex) Join(viewed, output);
      if (viewed != kNoIndex && IsAlias(traits)) {
        if (Has(traits, kReshapes)) definitions_[output].whole_of = definitions_[viewed].whole_of;
        continue;
      }
      definitions_[output].whole_of = w_.allocations.size();
      // Until the sets are complete, `storage` holds the definition.
      w_.allocations.push_back({step, i, output, sizes_.bytes(value).value_or(0)});
      if (!sizes_.bytes(value) && (graph_.value(value).is_used() || graph_.type(value) != Type()))
        unsized_.push_back(output);
    }
    if (Has(traits, kElementwise) && !Has(traits, kView) && !HasEffects(traits)) NoteOverwritable(step);
  }

  void NoteOverwritable(uint32_t step) {
    const Node& node = graph_.node(w_.steps[step]);
    if (node.region != kMainRegion || ends_[step] != step + 1 || node.outputs.size() != 1 ||
        !node.outputs[0] || node.inputs.size() > 4)
      return;
    for (const ValueId input : node.inputs) {
      if (input && ProvablyAlike(graph_.type(input), graph_.type(node.outputs[0])))
        overwritable_.emplace_back(w_.allocations.size() - 1, Latest(input));
    }
  }

  std::span<const Access> AccessesOf(uint32_t task) const {
    return std::span(accesses_).subspan(first_accesses_[task],
                                        first_accesses_[task + 1] - first_accesses_[task]);
  }
  uint32_t StorageOf(const Access& access) const { return definitions_[access.definition].storage; }

  void GatherStorages() {
    std::vector<uint32_t> results;
    for (const ValueId result : graph_.region(kMainRegion).results) results.push_back(Latest(result));
    for (uint32_t id = 0; id < definitions_.size(); ++id) {
      uint32_t& storage = definitions_[Root(id)].storage;
      if (storage == kNoIndex) {
        storage = w_.storages.size();
        w_.storages.emplace_back();
      }
      definitions_[id].storage = storage;
      w_.storages[storage].is_held |= definitions_[id].task == kNoIndex;
      w_.storages[storage].held_bytes += definitions_[id].held_bytes;
    }
    for (const uint32_t id : results) w_.storages[definitions_[id].storage].is_returned = true;
    for (const uint32_t id : unsized_) w_.storages[definitions_[id].storage].is_unsized = true;
    w_.unsized_values = std::ssize(unsized_);
    for (const Access& access : accesses_) {
      Storage& storage = w_.storages[StorageOf(access)];
      storage.last_step = std::max(storage.last_step, access.until);
      storage.is_written |= access.writes;
    }
    for (Allocation& allocation : w_.allocations) {
      const Definition& definition = definitions_[allocation.storage];
      Task& task = w_.tasks[definition.task];
      Storage& storage = w_.storages[allocation.storage = definition.storage];
      if (storage.owners++ == 0) storage.is_inner = !storage.is_held && allocation.step != task.first_step;
      storage.bytes += allocation.bytes;
      if (!storage.is_inner) task.allocates += allocation.bytes;
    }
  }

  // Readers of a snapshot can read its source instead, unless a write or the caller could tell them apart.
  void FindOptionalStorages() {
    for (uint32_t task = 0; task < w_.backward_start; ++task) {
      if (!IsSnapshot(graph_, w_.node(task))) continue;
      const Storage& source = w_.storages[StorageOf(AccessesOf(task).front())];
      Storage& copy = w_.storages[StorageOf(AccessesOf(task).back())];
      if (source.is_written || copy.is_written || copy.is_returned || copy.is_held || copy.owners != 1)
        continue;
      copy.is_optional = w_.tasks[task].is_optional = true;
      w_.tasks[task].allocates = 0;
    }
  }

  // Reads stay between the writes around them.
  void OrderAroundWrites(const Access& access, uint32_t task) {
    auto& [writer, readers] = written_[StorageOf(access)];
    if (writer != task + 1 && writer > 0) w_.needs.Add(writer - 1);
    if (!access.writes) return readers.push_back(task);
    for (const uint32_t reader : std::exchange(readers, {})) {
      if (reader != task) w_.needs.Add(reader);
    }
    writer = task + 1;
  }

  // A read takes the latest definition, so the next one has to wait for it.
  void OrderAroundRepeats(const Access& access, uint32_t task) {
    const Definition& definition = definitions_[access.definition];
    if (definition.is_replaced) users_of_replaced_[access.definition].push_back(task);
    if (!access.defines || definition.replaces == kNoIndex) return;
    for (const uint32_t user : users_of_replaced_[definition.replaces]) w_.needs.Add(user);
  }

  // Returns whether the task touches a value of unknown size.
  bool ListAccesses(uint32_t task) {
    bool touches_unsized = false;
    for (const Access& access : AccessesOf(task)) {
      const Storage& storage = w_.storages[StorageOf(access)];
      touches_unsized |= storage.is_unsized;
      if (storage.is_inner) continue;
      w_.touches.Add(StorageOf(access));
      if (access.defines) w_.defines.Add(StorageOf(access));
      if (definitions_[access.definition].task < task) w_.needs.Add(definitions_[access.definition].task);
      if (storage.is_written) OrderAroundWrites(access, task);
      OrderAroundRepeats(access, task);
    }
    w_.touches.Close();
    w_.defines.Close();
    return touches_unsized;
  }

  void OrderTasks(Halves halves) {
    uint32_t last_effect = kNoIndex;
    for (uint32_t task = 0; task < w_.tasks.size(); ++task) {
      if (ListAccesses(task)) w_.unsized_tasks.push_back(task);
      if (w_.tasks[task].has_effects) {
        if (last_effect != kNoIndex) w_.needs.Add(last_effect);
        last_effect = task;
      }
      if (halves == Halves::kFixed && task > w_.backward_start) w_.needs.Add(w_.backward_start);
      if (halves == Halves::kFixed && task == w_.backward_start) {
        for (uint32_t earlier = 0; earlier < task; ++earlier) w_.needs.Add(earlier);
      }
      w_.needs.Close();
    }
  }

  void MeasureHeights() {
    struct Change {
      int64_t all = 0;
      int64_t inner = 0;
    };
    std::vector<Change> changes(w_.steps.size() + 1);
    const uint32_t boundary = w_.backward_start == kNoIndex ? 0 : w_.tasks[w_.backward_start].first_step;
    for (const Allocation& allocation : w_.allocations) {
      const Storage& storage = w_.storages[allocation.storage];
      if (storage.is_optional && !w_.IsReadInBackward(storage)) continue;
      const size_t end = storage.is_returned ? w_.steps.size() : storage.last_step + 1;
      changes[allocation.step].all += allocation.bytes;
      changes[end].all -= allocation.bytes;
      changes[allocation.step].inner += storage.is_inner ? allocation.bytes : 0;
      changes[end].inner -= storage.is_inner ? allocation.bytes : 0;
      const bool is_saved = allocation.step < boundary && end > boundary + 1;
      if (is_saved) w_.saved_bytes += allocation.bytes;
      if (is_saved && !storage.is_returned) w_.halves.saved += allocation.bytes;
      if (allocation.step <= boundary && storage.is_returned) w_.given_bytes += allocation.bytes;
    }
    Change live;
    for (Task& task : w_.tasks) {
      for (uint32_t step = task.first_step; step < task.end_step; ++step) {
        live = {live.all + changes[step].all, live.inner + changes[step].inner};
        const int64_t scratch = ScratchOf(graph_.node(w_.steps[step]));
        task.scratch = std::max(task.scratch, live.inner + scratch);
        w_.peak = std::max(w_.peak, w_.heights.emplace_back(live.all + scratch));
      }
    }
  }

  void FindDonors() {
    for (uint32_t task = 0; task < w_.tasks.size(); ++task) {
      const Node& node = graph_.node(w_.node(task));
      const auto pairs = AttributeOr(node.attributes, kOverwrites, std::vector<int64_t>());
      std::set<int64_t> outputs;
      for (size_t i = 0; i + 1 < pairs.size() && RegionsOf(node).empty(); i += 2) {
        const std::span<const Access> accesses = AccessesOf(task);
        if (static_cast<size_t>(pairs[i + 1]) >= accesses.size()) continue;
        const Access& input = accesses[pairs[i + 1]];
        const Storage& storage = w_.storages[StorageOf(input)];
        if (input.defines || storage.is_held || storage.is_returned || storage.owners != 1 ||
            definitions_[input.definition].whole_of == kNoIndex ||
            definitions_[input.definition].task == w_.backward_start)
          continue;
        w_.donors.Add(StorageOf(input));
        if (outputs.insert(pairs[i]).second) w_.tasks[task].overwritable += storage.bytes;
      }
      w_.donors.Close();
    }
  }

  void MeasureHalves() {
    std::vector<bool> is_late(w_.storages.size());
    for (uint32_t id = 0; id < w_.tasks.size(); ++id) {
      const Task& task = w_.tasks[id];
      const bool is_backward = id >= w_.backward_start;
      int64_t donated = 0;
      for (const uint32_t donor : w_.donors[id]) {
        if (w_.storages[donor].last_step < task.end_step && is_late[donor] == is_backward)
          donated += w_.storages[donor].bytes;
      }
      for (const uint32_t storage : w_.defines[id])
        is_late[storage] = is_late[storage] || (is_backward && task.allocates > 0);
      const int64_t height =
          std::ranges::max(std::span(w_.heights).subspan(task.first_step, task.end_step - task.first_step)) -
          std::min(donated, task.overwritable);
      int64_t& of_half = is_backward ? w_.halves.backward : w_.halves.forward;
      of_half = std::max(of_half, is_backward ? height - w_.given_bytes : height);
    }
  }

  // The input must end here, and the step must see its memory in no other way.
  void OfferOverwrite(Allocation& allocation, uint32_t input) {
    const Definition& definition = definitions_[input];
    const Storage& storage = w_.storages[definition.storage];
    if (allocation.overwrites != kNoIndex || definition.whole_of == kNoIndex || storage.owners != 1 ||
        storage.is_held || storage.is_returned || storage.last_step != allocation.step ||
        storage.bytes != allocation.bytes)
      return;
    const auto task = std::ranges::lower_bound(w_.tasks, allocation.step, {}, &Task::first_step);
    const auto is_other_view = [&](const Access& access) {
      return access.definition != input && StorageOf(access) == definition.storage;
    };
    if (std::ranges::none_of(AccessesOf(task - w_.tasks.begin()), is_other_view))
      allocation.overwrites = definition.whole_of;
  }

  struct Writes {
    uint32_t writer = 0;  // One more than the task, or 0.
    std::vector<uint32_t> readers;
  };

  const Graph& graph_;
  const ValueSizes& sizes_;
  Workload& w_;
  std::vector<uint32_t> ends_;  // By step: the first one after it and its bodies.
  SideTable<NodeId, uint32_t> step_of_;
  SideTable<ValueId, uint32_t> latest_;  // One more than its definition, or 0.
  std::vector<Definition> definitions_;
  std::vector<Access> accesses_;
  std::vector<uint32_t> first_accesses_;  // By task.
  std::vector<uint32_t> unsized_;
  std::vector<std::pair<uint32_t, uint32_t>> overwritable_;  // An allocation, and an input like it.
  absl::flat_hash_map<uint32_t, Writes> written_;
  absl::flat_hash_map<uint32_t, std::vector<uint32_t>> users_of_replaced_;  // By definition.
};

}  // namespace

Workload::Workload(const Graph& graph, const ValueSizes& sizes, const CostModel& costs,
                   std::vector<NodeId> steps, Halves halves)
    : costs(costs), steps(std::move(steps)) {
  WorkloadBuilder(graph, sizes, *this).Build(halves);
}

std::vector<NodeId> Workload::StepsOf(std::span<const uint32_t> order) const {
  std::vector<NodeId> nodes;
  nodes.reserve(steps.size());
  for (const uint32_t task : order)
    nodes.insert(nodes.end(), steps.begin() + tasks[task].first_step, steps.begin() + tasks[task].end_step);
  return nodes;
}

}  // namespace graphkiln::planning
