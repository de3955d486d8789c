#include <algorithm>
#include <map>

#include "core/base/text.h"
#include "core/plan/checking/playback.h"

namespace graphkiln::checking {
namespace {

class MemoryChecker {
 public:
  MemoryChecker(const Graph& graph, const Plan& plan, const Playback& playback)
      : graph_(graph),
        plan_(plan),
        log_(playback),
        sizes_(graph, plan.terms.bounds),
        last_uses_(playback.instances.size() * playback.stream_count),
        is_returned_(playback.instances.size()) {
    for (const Touch& touch : log_.touches) {
      uint32_t& last = last_uses_[Slot(touch.instance) + log_.streams[touch.step]];
      last = std::max(last, touch.until + 1);
    }
    for (const uint32_t result : log_.results) is_returned_[log_.instances[result].group] = true;
  }

  Status CheckPlacements() {
    auto placement = plan_.placements.begin();
    for (uint32_t id = 0; id < log_.instances.size(); ++id) {
      const Instance& instance = log_.instances[id];
      if (OwnBytes(instance) == 0 || is_returned_[instance.group]) continue;
      if (placement == plan_.placements.end() || placement->step != instance.step ||
          placement->output != graph_.value(instance.value).position ||
          placement->bytes != OwnBytes(instance))
        return Internal("{} has no place of its size", NameOf(id));
      if (placement->offset < 0 || placement->offset % plan_.terms.alignment != 0 ||
          placement->offset > plan_.summary.arena_bytes - placement->bytes)
        return Internal("{} is not aligned, or lies outside the arena", NameOf(id));
      GK_RETURN_IF_ERROR(Occupy(id, *placement++));
    }
    return placement == plan_.placements.end() ? OkStatus() : Internal("a place is for no intermediate");
  }

  Status CheckPeak() const {
    std::vector<int64_t> changes(plan_.steps.size() + 1);
    for (uint32_t id = 0; id < log_.instances.size(); ++id) {
      const Instance& instance = log_.instances[id];
      if (!instance.step) continue;
      changes[*instance.step] += OwnBytes(instance);
      if (!is_returned_[instance.group]) changes[std::ranges::max(LastUses(id))] -= OwnBytes(instance);
    }
    int64_t peak = 0;
    int64_t held = 0;
    for (size_t step = 0; step < plan_.steps.size(); ++step) {
      held += changes[step];
      const int64_t scratch = IntOr(graph_.node(plan_.steps[step].node).attributes, kScratchAttribute, 0);
      peak = std::max(peak, held + std::clamp<int64_t>(scratch, 0, kMaxValueBytes));
    }
    peak += plan_.terms.reserved_bytes;
    if (peak != plan_.summary.peak_bytes)
      return Internal("its peak is {} bytes, and not {}", peak, plan_.summary.peak_bytes);
    return plan_.summary.peak_lower_bound_bytes > peak ? Internal("its lower bound is above its peak")
                                                       : OkStatus();
  }

 private:
  // The last instance to be put in a range of bytes, which starts at its key. Each before it was done by
  // then.
  struct Tenancy {
    int64_t end = 0;
    uint32_t instance = 0;
    int64_t offset = 0;  // Of the whole instance.
  };

  std::string NameOf(uint32_t id) const { return Cite(graph_.name(log_.instances[id].value)); }
  size_t Slot(uint32_t id) const { return size_t{log_.instances[id].group} * log_.stream_count; }
  std::span<const uint32_t> LastUses(uint32_t id) const { return {&last_uses_[Slot(id)], log_.stream_count}; }
  int64_t OwnBytes(const Instance& instance) const {
    return instance.step && !instance.is_view ? sizes_.bytes(instance.value).value_or(0) : 0;
  }

  // Each element is then read before it is written.
  bool OverwritesExactly(uint32_t id, uint32_t earlier) const {
    const Instance& output = log_.instances[id];
    const NodeId node = plan_.steps[*output.step].node;
    if (!Has(graph_.traits(node), kElementwise) || graph_.node(node).outputs.size() != 1 ||
        graph_.node(node).region != kMainRegion || !RegionsOf(graph_.node(node)).empty())
      return false;
    return std::ranges::all_of(std::ranges::equal_range(log_.touches, *output.step, {}, &Touch::step),
                               [&](const Touch& touch) {
                                 const Instance& input = log_.instances[touch.instance];
                                 return input.group != log_.instances[earlier].group ||
                                        (input.reshaped == earlier &&
                                         ProvablyAlike(graph_.type(input.value), graph_.type(output.value)));
                               });
  }

  bool IsDoneWith(const Tenancy& tenancy, uint32_t id, const Placement& placement) const {
    return std::ranges::all_of(LastUses(tenancy.instance), [&](uint32_t end) {
      if (end == placement.step + 1)
        return tenancy.offset == placement.offset && OverwritesExactly(id, tenancy.instance);
      return end == 0 || log_.IsBefore(end - 1, placement.step);
    });
  }

  Status Occupy(uint32_t id, const Placement& placement) {
    const int64_t end = placement.offset + placement.bytes;
    auto next = tenancies_.lower_bound(placement.offset);
    if (next != tenancies_.begin() && std::prev(next)->second.end > placement.offset) --next;
    while (next != tenancies_.end() && next->first < end) {
      const Tenancy tenancy = next->second;
      if (!IsDoneWith(tenancy, id, placement))
        return Internal("{} is put where {} may still be in use", NameOf(id), NameOf(tenancy.instance));
      if (next->first < placement.offset) {
        (next++)->second.end = placement.offset;
      } else {
        next = tenancies_.erase(next);
      }
      if (tenancy.end > end) next = tenancies_.emplace_hint(next, end, tenancy);
    }
    tenancies_.emplace_hint(next, placement.offset, Tenancy{end, id, placement.offset});
    return OkStatus();
  }

  const Graph& graph_;
  const Plan& plan_;
  const Playback& log_;
  const ValueSizes sizes_;
  std::vector<uint32_t> last_uses_;  // By group and stream: one more than the step, or 0.
  std::vector<bool> is_returned_;    // By group.
  std::map<int64_t, Tenancy> tenancies_;
};

}  // namespace

Status CheckMemory(const Graph& graph, const Plan& plan, const Playback& playback) {
  const auto is_size = [](int64_t bytes) { return bytes >= 0 && bytes <= 8 * kMaxBytesOfAllValues; };
  if (plan.terms.alignment < 1 || !is_size(plan.terms.reserved_bytes) || !is_size(plan.summary.arena_bytes))
    return Internal("its alignment, or one of its sizes, is out of range");
  MemoryChecker checker(graph, plan, playback);
  GK_RETURN_IF_ERROR(checker.CheckPlacements());
  return checker.CheckPeak();
}

}  // namespace graphkiln::checking
