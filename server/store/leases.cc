#include "server/store/leases.h"

#include <list>
#include <random>
#include <thread>

#include <re2/re2.h>

namespace graphkiln {
namespace {

constexpr std::string_view kLeaseMilliseconds = "2000";
// Longer than a lease lasts, so that after a holder's death the store picks one waiter to go on.
constexpr std::chrono::milliseconds kLongestSilence(2500);
// Holders whose compiles fail pass the lease on, and a store can play old beats again.
constexpr size_t kMostHolders = 3;
constexpr std::chrono::minutes kLongestWait(5);
constexpr std::chrono::milliseconds kLongestPause(50);

}  // namespace

bool Leases::Take(const std::string& name, const std::stop_token& stop,
                  const std::function<void()>& before_waiting) {
  using Clock = std::chrono::steady_clock;
  const Beat own{.holder = std::random_device()()};
  const std::string value = Write(name, own);
  const RedisCommands attempt = {{"SET", name, value, "NX", "PX", kLeaseMilliseconds}, {"GET", name}};
  std::map<uint64_t, uint64_t> counts;  // By holder.
  const Clock::time_point start = Clock::now();
  Clock::time_point last_beat = start;
  for (std::chrono::milliseconds pause(1);; pause = std::min(2 * pause, kLongestPause)) {
    StatusOr<RedisReplies> replies = pool_.Exchange(attempt);
    if (!replies.ok()) return !counts.empty();
    if (replies->front().kind == RedisReply::Kind::kValue) break;
    const std::optional<Beat> beat = Read(name, std::move(replies->back().text));
    const Clock::time_point now = Clock::now();
    if (beat && (!counts.contains(beat->holder) || beat->count > counts[beat->holder])) {
      counts[beat->holder] = beat->count;
      last_beat = now;
    }
    if (stop.stop_requested()) return !counts.empty();
    if (!beat || now > last_beat + kLongestSilence || counts.size() > kMostHolders ||
        now > start + kLongestWait) {
      pool_.Exchange({{"SET", name, value, "PX", kLeaseMilliseconds}}).IgnoreError();
      break;
    }
    before_waiting();
    std::this_thread::sleep_for(pause);
  }
  const std::scoped_lock lock(mutex_);
  held_[name] = own;
  return !counts.empty();
}

void Leases::Release(const std::string& name) {
  if (const std::scoped_lock lock(mutex_); held_.erase(name) == 0) return;
  pool_.Exchange({{"UNLINK", name}}).IgnoreError();
}

void Leases::Abandon(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  held_.erase(name);
}

Status Leases::Renew() {
  std::unique_lock lock(mutex_);
  for (auto& [name, beat] : held_) ++beat.count;
  const std::map<std::string, Beat> held = held_;
  lock.unlock();
  std::list<std::string> values;
  RedisCommands commands;
  commands.reserve(held.size());
  // With XX, one that has been released meanwhile stays so.
  for (const auto& [name, beat] : held)
    commands.push_back({"SET", name, values.emplace_back(Write(name, beat)), "XX", "PX", kLeaseMilliseconds});
  return commands.empty() ? OkStatus() : pool_.Probe(commands).status();
}

std::string Leases::Write(const std::string& name, Beat beat) const {
  return seal_.Close(name, fmt::format("{} {} ", beat.holder, beat.count));
}

std::optional<Leases::Beat> Leases::Read(const std::string& name, std::string value) const {
  Beat beat;
  const std::string text = seal_.Open(name, std::move(value)).value_or("");
  return RE2::FullMatch(text, R"((\d+) (\d+) )", &beat.holder, &beat.count) ? std::optional(beat)
                                                                            : std::nullopt;
}

}  // namespace graphkiln
