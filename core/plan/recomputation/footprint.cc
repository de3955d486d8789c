#include "core/plan/recomputation/footprint.h"

namespace graphkiln::planning {
namespace {

// Walks an order from its end, where a storage's first appearance is its last use.
class FootprintMeter {
 public:
  FootprintMeter(const Workload& workload, std::span<const uint32_t> owners)
      : w_(workload),
        owners_(owners),
        is_live_(workload.storages.size()),
        is_made_again_(workload.storages.size()),
        made_in_(workload.storages.size()) {
    for (uint32_t storage = 0; storage < w_.storages.size(); ++storage) {
      if (w_.storages[storage].is_returned) Hold(storage);
    }
  }

  Footprint Run(std::span<const uint32_t> order) {
    for (auto task = std::ranges::find(order, w_.backward_start); task != order.end(); ++task) {
      for (const uint32_t storage : w_.defines[*task])
        is_made_again_[storage] |= owners_[storage] == *task ? 1 : 0;
    }
    for (size_t end = order.size(), first = 0; end > 0; end = first) {
      first = end - 1;
      const Task& last = w_.tasks[order[first]];
      while (last.is_fusible && first > 0 && w_.tasks[order[first - 1]].is_fusible) --first;
      const std::span<const uint32_t> step = order.subspan(first, end - first);
      if (step[0] == w_.backward_start) footprint_.saved_bytes = held_;
      ++step_number_;
      const int64_t donated = DonatedTo(step.back());
      for (const uint32_t task : step) HoldOperands(task);
      NoteHeight(held_ + last.scratch, donated);
      for (const uint32_t task : step) ReleaseOutputs(task);
      is_forward_ |= step[0] == w_.backward_start;
    }
    footprint_.halves.saved = footprint_.saved_bytes - w_.given_bytes;
    return footprint_;
  }

 private:
  void Hold(uint32_t storage) {
    held_ += std::exchange(is_live_[storage], 1) == 0 ? w_.storages[storage].bytes : 0;
  }

  void HoldOperands(uint32_t task) {
    if (w_.tasks[task].is_fusible) {
      if (w_.tasks[task].allocates == 0) return;  // A view, whose readers hold what it views.
      made_in_[w_.defines[task].front()] = step_number_;
    }
    for (const uint32_t storage : w_.touches[task]) {
      if (made_in_[storage] != step_number_ && !(is_forward_ && w_.storages[storage].is_optional))
        Hold(storage);
    }
  }

  // Nothing is written over what is saved.
  int64_t DonatedTo(uint32_t task) const {
    int64_t bytes = 0;
    for (const uint32_t donor : w_.donors[task]) {
      const bool is_saved = !is_forward_ && owners_[donor] != kNoIndex && is_made_again_[donor] == 0;
      if (is_live_[donor] == 0 && !is_saved) bytes += w_.storages[donor].bytes;
    }
    return std::min(bytes, w_.tasks[task].overwritable);
  }

  void NoteHeight(int64_t height, int64_t donated) {
    footprint_.peak = std::max(footprint_.peak, height);
    int64_t& of_half = is_forward_ ? footprint_.halves.forward : footprint_.halves.backward;
    of_half = std::max(of_half, height - donated - (is_forward_ ? 0 : w_.given_bytes));
    double pressure = static_cast<double>(height) / static_cast<double>(w_.peak + 1);
    for (int power = 1; power < kPressurePower; power *= 2) pressure *= pressure;
    footprint_.pressure += pressure;
  }

  void ReleaseOutputs(uint32_t id) {
    const Task& task = w_.tasks[id];
    const std::span<const uint32_t> defined = w_.defines[id];
    if (!task.is_fusible || is_live_[defined.front()] != 0) held_ -= task.allocates;
    if (task.is_optional && is_live_[defined.front()] != 0) {
      held_ -= w_.storages[defined.front()].bytes;
      footprint_.snapshot_cost += task.cost;
    }
    for (const uint32_t storage : defined) {
      if (owners_[storage] == id) is_live_[storage] = 0;
    }
  }

  const Workload& w_;
  std::span<const uint32_t> owners_;
  std::vector<uint8_t> is_live_;
  std::vector<uint8_t> is_made_again_;  // By storage: in the backward pass.
  std::vector<uint32_t> made_in_;       // By storage: the number of the latest kernel that made it.
  uint32_t step_number_ = 0;
  bool is_forward_ = false;
  int64_t held_ = 0;
  Footprint footprint_;
};

}  // namespace

Footprint MeasureFootprint(const Workload& workload, std::span<const uint32_t> owners,
                           std::span<const uint32_t> order) {
  return FootprintMeter(workload, owners).Run(order);
}

}  // namespace graphkiln::planning
