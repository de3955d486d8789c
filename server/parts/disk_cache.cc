#include "server/parts/disk_cache.h"

#include <re2/re2.h>

#include "core/base/digest.h"
#include "server/parts/cache_entry.h"
#include "server/parts/private_directory.h"

namespace graphkiln {
namespace {

namespace fs = std::filesystem;

constexpr size_t kShortDigestDigits = 16;
// A file's time keeps the order of use across a restart. It is not worth a system call for every hit.
constexpr std::chrono::minutes kTimeLasts(1);

constexpr std::string_view kEntrySuffix = ".entry";

struct EntryName {
  std::string stem;
  std::string owner;
};

std::optional<EntryName> ParseEntryName(const fs::directory_entry& file) {
  static const RE2 kEntryName(R"(([0-9a-f]{64}-[0-9a-f]{64}-[0-9a-f]{16})(-[0-9a-f]{16})?\.entry)");
  EntryName name;
  const bool is_entry = RE2::FullMatch(file.path().filename().native(), kEntryName, &name.stem, &name.owner);
  return is_entry ? std::optional(name) : std::nullopt;
}

// A caller's part of a file's name.
std::string OwnerTag(const std::string& caller) {
  return caller.empty() ? "" : "-" + Digest(caller).substr(0, kShortDigestDigits);
}

size_t SpaceOf(const fs::directory_entry& file) {
  std::error_code error;
  const size_t bytes = file.file_size(error);
  return SpaceFor(error ? 0 : bytes);
}

}  // namespace

DiskCache::DiskCache(const fs::path& path, size_t max_bytes, std::string build)
    : path_(fs::absolute(path)), build_(std::move(build)), index_(max_bytes) {
  const StatusOr<PrivateDirectory> directory = PrivateDirectory::Open(path_);
  if (!directory.ok()) return;
  const std::vector<fs::directory_entry> files = directory->TakeStock();
  std::multimap<fs::file_time_type, const fs::directory_entry*> by_use;
  std::error_code ignored;
  for (const fs::directory_entry& file : files) {
    if (ParseEntryName(file)) by_use.emplace(file.last_write_time(ignored), &file);
  }
  const auto remove = [&](const File& file) { directory->Remove(file.name); };
  for (const auto& [time, entry] : by_use) {
    const auto [stem, owner] = *ParseEntryName(*entry);
    const File file{.name = entry->path().filename()};
    const size_t space = SpaceOf(*entry);
    if (index_.Find(stem) == nullptr && index_.MakeRoom(space, owner, remove)) {
      index_.Put(stem, file, space, owner, time);
    } else {
      remove(file);
    }
  }
  is_open_to_others_ = !directory->CloseToOthers(by_use.size() < files.size());
}

std::variant<CachedResult, MissReason> DiskCache::Load(const CacheKey& key) {
  const std::string stem = StemOf(key);
  std::unique_lock lock(mutex_);
  const File* known = index_.Find(stem);
  if (known == nullptr) return WhyMissing(key);
  const std::string file = known->name;
  lock.unlock();
  const StatusOr<PrivateDirectory> directory = PrivateDirectory::Open(path_);
  const StatusOr<std::string> bytes =
      directory.ok() ? directory->Read(file, index_.max_bytes()) : directory.status();
  if (std::optional<CachedResult> result = bytes.ok() ? DecodeCacheEntry(file, *bytes) : std::nullopt) {
    NoteUse(key);
    return *std::move(result);
  }
  lock.lock();
  if (absl::IsResourceExhausted(bytes.status())) return MissReason::kNewGraph;  // The entry is not at fault.
  index_.Erase(stem);
  if (directory.ok()) directory->Remove(file);
  return absl::IsNotFound(bytes.status()) ? WhyMissing(key) : MissReason::kDamaged;
}

std::string DiskCache::StemOf(const CacheKey& key) const {
  const std::string maker = key.compiler.empty() ? build_ : Digest(build_ + key.compiler);
  return fmt::format("{}-{}", key.text(), maker.substr(0, kShortDigestDigits));
}

MissReason DiskCache::WhyMissing(const CacheKey& key) const {
  if (index_.HasKeyStarting(key.text())) return MissReason::kOtherVersion;
  return index_.HasKeyStarting(key.graph) ? MissReason::kOtherOptions : MissReason::kNewGraph;
}

Status DiskCache::Store(const CacheKey& key, const CachedResult& result) {
  const std::string stem = StemOf(key);
  const std::string owner = OwnerTag(key.caller);
  const File file{fmt::format("{}{}{}", stem, owner, kEntrySuffix), Clock::now() + kTimeLasts};
  const std::string entry = EncodeCacheEntry(file.name, result);
  const size_t space = SpaceFor(entry.size());
  if (space > index_.max_bytes()) return OkStatus();
  GK_ASSIGN_OR_RETURN(const PrivateDirectory directory, AtFile(path_, PrivateDirectory::Open(path_)));
  directory.Remove(file.name);
  // Written before room is made, so that a disk that takes nothing costs no entry.
  Status written = directory.WriteNew(file.name, entry);
  const auto remove = [&](const File& evicted) { directory.Remove(evicted.name); };
  const std::scoped_lock lock(mutex_);
  if (const File* earlier = index_.Find(stem); earlier != nullptr && earlier->name != file.name)
    remove(*earlier);
  index_.Erase(stem);
  if (const size_t lacking = directory.Shortfall(written, space); lacking > 0 && lacking <= index_.bytes()) {
    index_.Release(lacking, owner, remove);
    written = directory.WriteNew(file.name, entry);
  }
  if (!written.ok() && !absl::IsAlreadyExists(written)) return AtFile(path_, written);
  if (index_.MakeRoom(space, owner, remove)) {
    index_.Put(stem, file, space, owner);
  } else {
    remove(file);
  }
  return OkStatus();
}

void DiskCache::NoteUse(const CacheKey& key) {
  const std::string stem = StemOf(key);
  std::unique_lock lock(mutex_);
  File* file = index_.Find(stem);
  if (file == nullptr || Clock::now() < file->next_touch) return;
  file->next_touch = Clock::now() + kTimeLasts;
  const std::string name = file->name;
  lock.unlock();
  if (const auto directory = PrivateDirectory::Open(path_); directory.ok()) directory->SetTimeToNow(name);
}

Status DiskCache::Purge(Purged& purged) {
  const std::scoped_lock lock(mutex_);
  index_.Clear();
  GK_ASSIGN_OR_RETURN(const PrivateDirectory directory, AtFile(path_, PrivateDirectory::Open(path_)));
  Status status;
  for (const fs::directory_entry& file : directory.List()) {
    if (!ParseEntryName(file)) continue;
    if (const size_t space = SpaceOf(file); directory.Remove(file.path().filename())) {
      ++purged.disk_entries;
      purged.disk_bytes += space;
    } else {
      status.Update(ErrnoError("cannot delete an entry"));
    }
  }
  return AtFile(path_, status);
}

size_t DiskCache::bytes() const {
  const std::scoped_lock lock(mutex_);
  return index_.bytes();
}

size_t DiskCache::bytes_of(const std::string& caller) const {
  const std::scoped_lock lock(mutex_);
  return index_.bytes_of(OwnerTag(caller));
}

size_t DiskCache::evictions() const {
  const std::scoped_lock lock(mutex_);
  return index_.evictions();
}

}  // namespace graphkiln
