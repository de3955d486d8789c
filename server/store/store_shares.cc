#include "server/store/store_shares.h"

#include <algorithm>
#include <map>

#include <absl/strings/numbers.h>
#include <re2/re2.h>

#include "core/base/digest.h"

namespace graphkiln {
namespace {

constexpr size_t kMostListedEntries = 500'000;
constexpr std::chrono::seconds kLongestListing(5);
constexpr std::chrono::minutes kRestAfterFailedSweep(1);
constexpr size_t kNamesInACommand = 1000;

// The most that each may hold, if all together are to hold no more than `room`.
size_t EqualShare(const std::map<std::string, size_t>& holdings, size_t room) {
  std::vector<size_t> sizes;
  sizes.reserve(holdings.size());
  for (const auto& [tag, bytes] : holdings) sizes.push_back(bytes);
  std::ranges::sort(sizes);
  for (size_t i = 0; i < sizes.size(); room -= sizes[i++]) {
    if (const size_t share = room / (sizes.size() - i); sizes[i] > share) return share;
  }
  return SIZE_MAX;
}

}  // namespace

StoreLevel StoreLevel::From(const std::string& memory_info) {
  static const RE2 kUsedBytes(R"(\nused_memory:(\d{1,15}))");
  static const RE2 kMaxBytes(R"(\nmaxmemory:(\d{1,15}))");
  StoreLevel level;
  RE2::PartialMatch(memory_info, kUsedBytes, &level.used_bytes);
  RE2::PartialMatch(memory_info, kMaxBytes, &level.max_bytes);
  return level;
}

Status ScanEntries(RedisPool& pool, const Seal& seal, std::chrono::seconds limit,
                   const std::function<Status(std::vector<std::string>)>& take) {
  const std::string start = seal.prefix() + "entry:";
  const std::string pattern = start + "*";
  const auto deadline = std::chrono::steady_clock::now() + limit;
  for (std::string cursor = "0"; std::chrono::steady_clock::now() < deadline;) {
    GK_ASSIGN_OR_RETURN(RedisReplies replies,
                        pool.Exchange({{"SCAN", cursor, "MATCH", pattern, "COUNT", "1000"}}));
    std::vector<std::string>& found = replies[0].items;  // The next cursor, and then names.
    if (found.empty()) return absl::UnavailableError("it sent a malformed reply");
    cursor = found[0];
    std::erase_if(found, [&](const std::string& name) {
      return !name.starts_with(start) || name.size() != start.size() + kDigestLength;
    });
    if (!found.empty()) GK_RETURN_IF_ERROR(take(std::move(found)));
    if (cursor == "0") return OkStatus();
  }
  return absl::UnavailableError(fmt::format("its keys did not end within {} s", limit.count()));
}

std::string StoreShares::TagOf(std::string_view caller) const {
  const std::string name = seal_.Name("caller", caller);
  return name.substr(name.size() - kTagLength);
}

bool StoreShares::MakeRoom(size_t bytes, const std::string& tag) {
  const StatusOr<RedisReplies> info = pool_.Exchange({{"INFO", "memory"}});
  if (!info.ok()) return true;  // The write will fail by itself.
  const StoreLevel level = StoreLevel::From(info->front().text);
  if (level.max_bytes == 0 || level.used_bytes + bytes <= level.max_bytes / 10 * 9) return true;

  const std::unique_lock turn(sweep_mutex_, std::try_to_lock);
  const Clock::time_point start = Clock::now();
  if (!turn || start < next_sweep_) return !can_sweep_ || level.used_bytes + bytes <= level.max_bytes;
  const StatusOr<bool> has_room = Sweep(level, bytes, tag);
  can_sweep_ = has_room.ok();
  // So that no store and no caller can keep a thread at it.
  const Clock::time_point end = Clock::now();
  next_sweep_ = has_room.ok() ? end + (end - start) : end + kRestAfterFailedSweep;
  return has_room.value_or(true);
}

StatusOr<std::vector<StoreShares::Entry>> StoreShares::List() {
  const std::string tag_start = fmt::format("-{}", kDigestLength + kTagLength);
  const std::string tag_end = fmt::format("-{}", kDigestLength + 1);
  std::vector<Entry> entries;
  GK_RETURN_IF_ERROR(
      ScanEntries(pool_, seal_, kLongestListing, [&](std::vector<std::string> names) -> Status {
        if (entries.size() > kMostListedEntries)
          return absl::ResourceExhaustedError("it has too many entries");
        RedisCommands commands;
        for (const std::string& name : names)
          commands.insert(commands.end(),
                          {{"GETRANGE", name, tag_start, tag_end}, {"STRLEN", name}, {"PTTL", name}});
        GK_ASSIGN_OR_RETURN(const RedisReplies replies, pool_.Exchange(commands));
        for (size_t i = 0; i < names.size(); ++i) {
          Entry entry{.name = std::move(names[i]), .tag = replies[3 * i].text.substr(0, kTagLength)};
          if (absl::SimpleAtoi(replies[(3 * i) + 1].text, &entry.bytes) &&
              entry.bytes <= kMaxRedisReplyBytes &&
              absl::SimpleAtoi(replies[(3 * i) + 2].text, &entry.milliseconds_left))
            entries.push_back(std::move(entry));
        }
        return OkStatus();
      }));
  return entries;
}

StatusOr<bool> StoreShares::Sweep(StoreLevel level, size_t bytes, const std::string& tag) {
  GK_ASSIGN_OR_RETURN(std::vector<Entry> entries, List());
  std::map<std::string, size_t> holdings = {{tag, bytes}};
  size_t unlisted = level.used_bytes;
  for (const Entry& entry : entries) {
    holdings[entry.tag] += entry.bytes;
    unlisted -= std::min(unlisted, entry.bytes);
  }
  // We would only give way to the others, until we had nothing.
  if (unlisted > level.max_bytes / 2) return absl::FailedPreconditionError("it is filled by other programs");
  const size_t share = EqualShare(holdings, (level.max_bytes / 10 * 8) - unlisted);
  if (bytes > share) return false;

  std::ranges::sort(entries, {}, &Entry::milliseconds_left);
  RedisCommands commands;
  for (const Entry& entry : entries) {
    if (holdings[entry.tag] <= share) continue;
    holdings[entry.tag] -= entry.bytes;
    if (commands.empty() || commands.back().size() > kNamesInACommand) commands.push_back({"UNLINK"});
    commands.back().emplace_back(entry.name);
  }
  for (const RedisCommand& unlink : commands) {
    GK_RETURN_IF_ERROR(pool_.Exchange({unlink}).status());
    evictions_ += unlink.size() - 1;
  }
  return true;
}

}  // namespace graphkiln
