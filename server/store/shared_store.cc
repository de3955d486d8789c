#include "server/store/shared_store.h"

#include <algorithm>

#include <re2/re2.h>

#include "core/base/build_digest.h"

namespace graphkiln {
namespace {

constexpr size_t kLeastSecretLength = 32;
constexpr size_t kMaxEntryBytes = kMaxRedisReplyBytes - (size_t{1} << 20U);
constexpr size_t kEntriesInAnExchange = 128;
// A week after its last use, so that those of old builds go even from a store without a limit.
constexpr std::string_view kEntrySeconds = "604800";
constexpr std::chrono::seconds kLongestPurge(20);

uint64_t NumberIn(const std::string& text, const RE2& pattern) {
  uint64_t number = 0;
  return RE2::PartialMatch(text, pattern, &number) ? number : 0;
}

}  // namespace

StatusOr<std::unique_ptr<SharedStore>> SharedStore::Open(const StoreOptions& options) {
  if (options.url.empty()) {
    const std::string files =
        options.secret_file + options.password_file + options.tls_ca + options.tls_cert + options.tls_key;
    if (files.empty()) return nullptr;
    return Invalid("--cache-secret-file, --cache-password-file and the --cache-tls flags need --cache-url");
  }
  GK_RETURN_IF_ERROR(RedisEndpoint::Read(options).status());
  if (options.secret_file.empty()) {
    return Invalid(
        "--cache-url needs --cache-secret-file, or whoever can write to the store could run code in jobs; "
        "make "
        "one with `openssl rand -hex 32`, and give the same to every replica");
  }
  GK_ASSIGN_OR_RETURN(std::string secret, ReadSecretLine("--cache-secret-file", options.secret_file));
  if (secret.size() < kLeastSecretLength)
    return Invalid("the secret in --cache-secret-file needs at least {} random characters",
                   kLeastSecretLength);
  if (!options.password_file.empty() && ReadSecretLine("", options.password_file).value_or("") == secret)
    return Invalid("--cache-secret-file must differ from the password, which the store knows");
  GK_ASSIGN_OR_RETURN(std::string build, BuildDigest());
  return std::make_unique<SharedStore>(options, std::move(secret), std::move(build));
}

StatusOr<Generation> SharedStore::CheckIn(Generation own) {
  static const RE2 kGeneration(R"(^(\d+) $)");
  static const RE2 kEvictions(R"(\nevicted_keys:(\d+))");
  GK_ASSIGN_OR_RETURN(RedisReplies replies,
                      pool_.Probe({{"GET", purge_name_}, {"INFO", "memory"}, {"INFO", "stats"}}));
  const StoreLevel level = StoreLevel::From(replies[1].text);
  counts_.used_bytes = level.used_bytes;
  counts_.max_bytes = level.max_bytes;
  counts_.evictions = NumberIn(replies[2].text, kEvictions);
  const Generation stored =
      NumberIn(seal_.Open(purge_name_, std::move(replies[0].text)).value_or(""), kGeneration);
  if (stored < own) pool_.Probe({{"SET", purge_name_, PurgeValue(own)}}).IgnoreError();
  leases_.Renew().IgnoreError();
  crash_marks_.Renew().IgnoreError();
  return std::max(stored, own);
}

Status SharedStore::RemoveEntries(size_t& removed) {
  return ScanEntries(pool_, seal_, kLongestPurge, [&](const std::vector<std::string>& names) -> Status {
    RedisCommand unlink = {"UNLINK"};
    unlink.insert(unlink.end(), names.begin(), names.end());
    GK_RETURN_IF_ERROR(pool_.Exchange({unlink}).status());
    removed += names.size();
    return OkStatus();
  });
}

Status SharedStore::Announce(Generation generation) {
  GK_ASSIGN_OR_RETURN(const RedisReplies replies,
                      pool_.Exchange({{"SET", purge_name_, PurgeValue(generation)}}));
  return replies[0].kind == RedisReply::Kind::kValue ? OkStatus() : absl::UnavailableError("it is full");
}

std::string SharedStore::PurgeValue(Generation generation) const {
  return seal_.Close(purge_name_, fmt::format("{} ", generation));
}

SharedStore::Visit::~Visit() {
  if (!lease_.empty()) store_->leases_.Abandon(lease_);
}

std::string SharedStore::Visit::NameOf(std::string_view kind, std::string_view key) const {
  return store_->seal_.Name(kind, fmt::format("{} {} {}", generation_, store_->build_, key));
}

std::vector<std::optional<std::string>> SharedStore::Visit::Load(std::span<const std::string> keys) {
  std::vector<std::optional<std::string>> contents(keys.size());
  for (size_t first = 0; first < keys.size() && is_current(); first += kEntriesInAnExchange) {
    std::vector<std::string> names(std::min(kEntriesInAnExchange, keys.size() - first));
    RedisCommands commands;
    for (size_t i = 0; i < names.size(); ++i) {
      names[i] = NameOf("entry", keys[first + i]);
      commands.push_back({"GETEX", names[i], "EX", kEntrySeconds});
    }
    StatusOr<RedisReplies> replies = store_->pool_.Exchange(commands);
    if (!replies.ok()) break;
    for (size_t i = 0; i < names.size(); ++i) {
      if ((*replies)[i].kind == RedisReply::Kind::kNil) continue;
      std::optional<std::string>& content = contents[first + i];
      content = store_->seal_.Open(names[i], std::move((*replies)[i].text));
      if (content) content->resize(content->size() - StoreShares::kTagLength);
      ++(content ? store_->counts_.hits : store_->counts_.rejected);
    }
  }
  if (!is_current()) std::ranges::fill(contents, std::nullopt);
  return contents;
}

void SharedStore::Visit::Save(std::vector<Entry> entries, std::string_view caller) {
  std::erase_if(entries, [](const Entry& entry) { return entry.second.size() > kMaxEntryBytes; });
  for (size_t first = 0; first < entries.size() && is_current(); first += kEntriesInAnExchange) {
    const std::string tag = store_->shares_.TagOf(caller);
    RedisCommands commands;
    size_t bytes = 0;
    for (auto& [name, value] :
         std::span(entries).subspan(first, std::min(kEntriesInAnExchange, entries.size() - first))) {
      name = NameOf("entry", name);
      value += tag;
      value = store_->seal_.Close(name, std::move(value));
      bytes += value.size();
      commands.push_back({"SET", name, value, "EX", kEntrySeconds});
    }
    if (!store_->shares_.MakeRoom(bytes, tag)) {
      store_->counts_.failed_writes += commands.size();
      return;
    }
    const RedisReplies replies = store_->pool_.Exchange(commands).value_or(RedisReplies());
    for (const RedisReply& reply : replies)
      ++(reply.kind == RedisReply::Kind::kValue ? store_->counts_.writes : store_->counts_.failed_writes);
  }
}

bool SharedStore::Visit::Lease(const std::string& key, const std::stop_token& stop,
                               const std::function<void()>& before_waiting) {
  if (!is_current()) return false;
  lease_ = NameOf("lease", key);
  const bool has_waited = store_->leases_.Take(lease_, stop, before_waiting);
  if (has_waited) ++store_->counts_.waits;
  return has_waited;
}

void SharedStore::Visit::Release() {
  if (!lease_.empty()) store_->leases_.Release(std::exchange(lease_, {}));
}

}  // namespace graphkiln
