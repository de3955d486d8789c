#include "server/parts/fair_queue.h"

#include <algorithm>
#include <utility>

namespace graphkiln {
namespace {

constexpr size_t kJobShare = 2;
constexpr size_t kCallerShare = 4;
// A request costs something however short it is.
constexpr size_t kOverheadBytes = 1024;

}  // namespace

Status FairQueue::CheckRoom(const Task& task) const {
  if (size() == 0) return OkStatus();
  const auto full = [&](std::string_view what, const Held& held) {
    return absl::ResourceExhaustedError(fmt::format(
        "{} is full, with {} requests of {} bytes; try again later", what, held.requests, held.bytes));
  };
  if (size() >= limits_.requests || bytes() + task.bytes > limits_.bytes) return full("the queue", total_);
  const auto is_over = [&](const Held& held, size_t share) {
    return held.requests >= share * (limits_.requests - size()) ||
           (held.bytes + task.bytes) / share > limits_.bytes - bytes() - task.bytes;
  };
  const auto flow = flows_.find(FlowOf(task));
  if (const Held held = flow != flows_.end() ? Held(flow->second) : Held(); is_over(held, kJobShare))
    return full("this job's share of the queue", held);
  const auto caller = callers_.find(task.caller);
  if (!task.caller.empty() && caller != callers_.end() && is_over(caller->second, kCallerShare))
    return full("this caller's share of the queue", caller->second);
  return OkStatus();
}

Status FairQueue::Push(Task task) {
  GK_RETURN_IF_ERROR(CheckRoom(task));
  Caller& caller = callers_[task.caller];
  Flow& flow = flows_[FlowOf(task)];
  if (flow.requests == 0) ++caller.flows;
  for (Held* held : std::initializer_list<Held*>{&total_, &caller, &flow}) {
    ++held->requests;
    held->bytes += task.bytes;
  }
  flow.last_turn = std::max(turn_, flow.last_turn) + (task.bytes + kOverheadBytes) * caller.flows;
  Line& line = task.bytes <= kSmallRequestBytes ? small_ : large_;
  line.emplace(flow.last_turn, std::move(task));
  return OkStatus();
}

Task FairQueue::Pop() {
  const bool is_small = large_.empty() || (!small_.empty() && small_.begin()->first < large_.begin()->first);
  return PopFrom(is_small ? small_ : large_);
}

std::optional<size_t> FairQueue::NextSmallBytes() const {
  return small_.empty() ? std::nullopt : std::optional(small_.begin()->second.bytes);
}

Task FairQueue::PopFrom(Line& line) {
  turn_ = std::max(turn_, line.begin()->first);
  Task task = std::move(line.extract(line.begin()).mapped());
  const auto caller = callers_.find(task.caller);
  const auto flow = flows_.find(FlowOf(task));
  for (Held* held : std::initializer_list<Held*>{&total_, &caller->second, &flow->second}) {
    --held->requests;
    held->bytes -= task.bytes;
  }
  if (flow->second.requests == 0) {
    flows_.erase(flow);
    if (--caller->second.flows == 0) callers_.erase(caller);
  }
  return task;
}

}  // namespace graphkiln
