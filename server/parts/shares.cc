#include "server/parts/shares.h"

#include <algorithm>

namespace graphkiln {

void Shares::Set(const JobId& id, size_t bytes) {
  Holder& caller = callers_[id.caller];
  const auto [entry, is_new] = caller.jobs.try_emplace(id.name, Job{.last_use = Clock::now()});
  auto& [name, job] = *entry;
  if (is_new) caller.by_use.emplace(job.last_use, name);
  caller.by_size.erase({job.bytes, name});
  caller.bytes += bytes - job.bytes;
  bytes_ += bytes - job.bytes;
  job.bytes = bytes;
  if (bytes > 0) {
    caller.by_size.emplace(bytes, name);
    return;
  }
  caller.by_use.erase({job.last_use, name});
  caller.jobs.erase(entry);
  if (caller.jobs.empty()) callers_.erase(id.caller);
}

void Shares::Touch(const JobId& id, Clock::time_point time) {
  const auto caller = callers_.find(id.caller);
  if (caller == callers_.end()) return;
  const auto entry = caller->second.jobs.find(id.name);
  if (entry == caller->second.jobs.end()) return;
  auto& [name, job] = *entry;
  caller->second.by_use.erase({job.last_use, name});
  job.last_use = time;
  caller->second.by_use.emplace(time, name);
}

JobId Shares::NextToGiveWay(const JobId& adder) const {
  constexpr size_t kMostJobShares = 4;
  const Clock::time_point abandoned = Clock::now() - std::chrono::weeks(1);
  for (const auto& [name, caller] : callers_) {
    if (const auto& [last_use, job] = *caller.by_use.begin(); last_use < abandoned)
      return {std::string(job), name};
  }

  auto payer = callers_.find(adder.caller);
  if (payer == callers_.end() || payer->second.bytes * callers_.size() < bytes_)
    payer = std::ranges::max_element(callers_, {}, [](const auto& entry) { return entry.second.bytes; });
  const Holder& caller = payer->second;
  const size_t share = caller.bytes / std::min(caller.jobs.size(), kMostJobShares);
  if (const auto own = caller.jobs.find(adder.name);
      payer->first == adder.caller && own != caller.jobs.end() && own->second.bytes > share)
    return adder;
  const auto& [most, largest] = *caller.by_size.rbegin();
  return {std::string(most > share ? largest : caller.by_use.begin()->second), payer->first};
}

}  // namespace graphkiln
