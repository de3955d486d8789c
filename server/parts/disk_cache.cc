#include "server/parts/disk_cache.h"

#include <re2/re2.h>

#include "core/base/digest.h"
#include "server/parts/cache_entry.h"
#include "server/parts/private_directory.h"

namespace graphkiln {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBuildDigits = 16;
// A file's time keeps the order of use across a restart. It is not worth a system call for every hit.
constexpr std::chrono::minutes kTimeLasts(1);

bool IsCacheEntry(const fs::directory_entry& file) {
  static const RE2 kEntryName(R"([0-9a-f]{64}-[0-9a-f]{64}-[0-9a-f]{16}\.entry)");
  return RE2::FullMatch(file.path().filename().native(), kEntryName);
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
    if (IsCacheEntry(file)) by_use.emplace(file.last_write_time(ignored), &file);
  }
  const auto remove = [&](const std::string& name) { directory->Remove(name); };
  for (const auto& [time, file] : by_use) {
    const size_t space = SpaceOf(*file);
    if (space > max_bytes) {
      remove(file->path().filename());
    } else {
      index_.MakeRoom(space, remove);
      index_.Put(file->path().filename(), {}, space);
    }
  }
  is_open_to_others_ = !directory->CloseToOthers(by_use.size() < files.size());
}

std::variant<CachedResult, MissReason> DiskCache::Load(const CacheKey& key) {
  const std::string name = FileOf(key);
  if (const std::scoped_lock lock(mutex_); index_.Find(name) == nullptr) return WhyMissing(key);
  const StatusOr<PrivateDirectory> directory = PrivateDirectory::Open(path_);
  const StatusOr<std::string> bytes =
      directory.ok() ? directory->Read(name, index_.max_bytes()) : directory.status();
  if (std::optional<CachedResult> result = bytes.ok() ? DecodeCacheEntry(name, *bytes) : std::nullopt) {
    NoteUse(key);
    return *std::move(result);
  }
  const std::scoped_lock lock(mutex_);
  if (absl::IsResourceExhausted(bytes.status())) return MissReason::kNewGraph;  // The entry is not at fault.
  index_.Erase(name);
  if (directory.ok()) directory->Remove(name);
  return absl::IsNotFound(bytes.status()) ? WhyMissing(key) : MissReason::kDamaged;
}

std::string DiskCache::FileOf(const CacheKey& key) const {
  const std::string maker = key.compiler.empty() ? build_ : Digest(build_ + key.compiler);
  return fmt::format("{}-{}.entry", key.text(), maker.substr(0, kBuildDigits));
}

MissReason DiskCache::WhyMissing(const CacheKey& key) const {
  if (index_.HasKeyStarting(key.text())) return MissReason::kOtherVersion;
  return index_.HasKeyStarting(key.graph) ? MissReason::kOtherOptions : MissReason::kNewGraph;
}

Status DiskCache::Store(const CacheKey& key, const CachedResult& result) {
  const std::string name = FileOf(key);
  const std::string entry = EncodeCacheEntry(name, result);
  const size_t space = SpaceFor(entry.size());
  if (space > index_.max_bytes()) return OkStatus();
  GK_ASSIGN_OR_RETURN(const PrivateDirectory directory, AtFile(path_, PrivateDirectory::Open(path_)));
  directory.Remove(name);
  // Written before room is made, so that a disk that takes nothing costs no entry.
  Status written = directory.WriteNew(name, entry);
  const auto remove = [&](const std::string& evicted) { directory.Remove(evicted); };
  const std::scoped_lock lock(mutex_);
  index_.Erase(name);
  if (const size_t lacking = directory.Shortfall(written, space); lacking > 0 && lacking <= index_.bytes()) {
    index_.MakeRoom(index_.max_bytes() - index_.bytes() + lacking, remove);
    written = directory.WriteNew(name, entry);
  }
  if (!written.ok() && !absl::IsAlreadyExists(written)) return AtFile(path_, written);
  index_.MakeRoom(space, remove);
  index_.Put(name, Clock::now() + kTimeLasts, space);
  return OkStatus();
}

void DiskCache::NoteUse(const CacheKey& key) {
  const std::string name = FileOf(key);
  {
    const std::scoped_lock lock(mutex_);
    Clock::time_point* due = index_.Find(name);
    if (due == nullptr || Clock::now() < *due) return;
    *due = Clock::now() + kTimeLasts;
  }
  if (const auto directory = PrivateDirectory::Open(path_); directory.ok()) directory->SetTimeToNow(name);
}

Status DiskCache::Purge(Purged& purged) {
  const std::scoped_lock lock(mutex_);
  index_.Clear();
  GK_ASSIGN_OR_RETURN(const PrivateDirectory directory, AtFile(path_, PrivateDirectory::Open(path_)));
  Status status;
  for (const fs::directory_entry& file : directory.List()) {
    if (!IsCacheEntry(file)) continue;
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

}  // namespace graphkiln
