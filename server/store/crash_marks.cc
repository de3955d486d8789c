#include "server/store/crash_marks.h"

#include <list>
#include <random>
#include <thread>

namespace graphkiln {
namespace {

constexpr std::string_view kMarkSeconds = "86400";
constexpr std::chrono::milliseconds kSilenceOfTheDead(2500);
constexpr std::chrono::milliseconds kLongestPauseForBeat(50);
constexpr size_t kMostSilentMarks = 1024;

}  // namespace

CrashMarks::CrashMarks(RedisPool& pool, const Seal& seal)
    : pool_(pool), seal_(seal), replica_(fmt::format("{:08x}", std::random_device()())) {}

std::string CrashMarks::ValueOf(const std::string& name, const Mark& mark) {
  return seal_.Close(name, fmt::format("{} {}\n{}", replica_, ++beats_, mark.text));
}

void CrashMarks::Hold(const std::string& key, const std::string& text) {
  const std::string name = NameOf(key);
  const bool is_up = pool_.state().ok();
  std::unique_lock lock(mutex_);
  Mark& mark = marks_[name];
  ++mark.holds;
  // A mark without a text was never sent, so none waits for its removal while the store is away.
  if (!is_up) return;
  mark.text = text;
  const std::string value = ValueOf(name, mark);
  lock.unlock();
  pool_.Exchange({{"SET", name, value, "EX", kMarkSeconds}}).IgnoreError();
}

void CrashMarks::Drop(const std::string& key) {
  const std::string name = NameOf(key);
  std::unique_lock lock(mutex_);
  if (--marks_[name].holds > 0) return;
  const bool was_sent = !marks_[name].text.empty();
  lock.unlock();
  if (was_sent && !pool_.Exchange({{"UNLINK", name}}).ok()) return;
  lock.lock();
  if (marks_[name].holds == 0) marks_.erase(name);
}

Status CrashMarks::Renew() {
  std::unique_lock lock(mutex_);
  const std::map<std::string, Mark> marks = marks_;
  std::list<std::string> values;
  RedisCommands commands;
  commands.reserve(marks.size());
  for (const auto& [name, mark] : marks) {
    if (mark.text.empty()) continue;
    // With XX, one that has been dropped meanwhile stays so.
    commands.push_back(mark.holds == 0 ? RedisCommand{"UNLINK", name}
                                       : RedisCommand{"SET", name, values.emplace_back(ValueOf(name, mark)),
                                                      "XX", "EX", kMarkSeconds});
  }
  lock.unlock();
  if (commands.empty()) return OkStatus();
  GK_RETURN_IF_ERROR(pool_.Probe(commands).status());
  lock.lock();
  for (const auto& [name, mark] : marks) {
    if (mark.holds == 0 && marks_[name].holds == 0) marks_.erase(name);
  }
  return OkStatus();
}

std::vector<std::string> CrashMarks::FindAbandoned(std::span<const std::string> keys,
                                                   const std::stop_token& stop) {
  std::vector<std::string> names(keys.size());
  RedisCommands commands;
  for (size_t i = 0; i < keys.size(); ++i) commands.push_back({"GET", names[i] = NameOf(keys[i])});
  const RedisReplies replies = pool_.Exchange(commands).value_or(RedisReplies());
  std::vector<std::string> texts;
  for (size_t i = 0; i < replies.size(); ++i) {
    const std::optional<std::string> content = seal_.Open(names[i], replies[i].text);
    if (content && !content->starts_with(replica_) && StaysSilent(names[i], replies[i].text, stop))
      texts.push_back(content->substr(content->find('\n') + 1));
  }
  return texts;
}

bool CrashMarks::StaysSilent(const std::string& name, const std::string& value, const std::stop_token& stop) {
  if (const std::scoped_lock lock(mutex_); silent_.contains(name) && silent_[name] == value) return true;
  const auto end = std::chrono::steady_clock::now() + kSilenceOfTheDead;
  for (std::chrono::milliseconds pause(1); std::chrono::steady_clock::now() < end;
       pause = std::min(2 * pause, kLongestPauseForBeat)) {
    std::this_thread::sleep_for(pause);
    const StatusOr<RedisReplies> replies = pool_.Exchange({{"GET", name}});
    if (stop.stop_requested() || !replies.ok() || replies->front().text != value) return false;
  }
  const std::scoped_lock lock(mutex_);
  if (silent_.size() == kMostSilentMarks) silent_.clear();
  silent_[name] = value;
  return true;
}

}  // namespace graphkiln
