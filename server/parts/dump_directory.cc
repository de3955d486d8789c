#include "server/parts/dump_directory.h"

#include <sys/stat.h>

#include <map>
#include <random>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>
#include <re2/re2.h>

#include "core/base/text.h"

namespace graphkiln {
namespace {

namespace fs = std::filesystem;

// A further name for a file takes less on disk. This also bounds the memory that remembering it takes.
constexpr size_t kLinkBytes = 1024;
// A larger file is written without the lock, which a hit needs for its record.
constexpr size_t kQuickWriteBytes = size_t{1} << 20U;

// Letters of any alphabet stay. A first '.' or '-' would hide the file, or pass for an option.
std::string SafePart(std::string_view text) {
  constexpr size_t kMaxBytes = 80;
  std::string safe = Shorten(text, kMaxBytes);
  const bool is_utf8 = IsUtf8(safe);
  for (char& c : safe) {
    const bool is_letter = absl::ascii_isalnum(c) || (is_utf8 && !absl::ascii_isascii(c));
    if (!is_letter && (&c == safe.data() || (c != '.' && c != '-'))) c = '_';
  }
  return safe.empty() ? "_" : safe;
}

// The time and id in a name that this server could have made, which sort by age. Otherwise empty.
std::string StampOf(const std::string& name) {
  static const RE2 kDumpName(
      R"(.+\.(\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{12})\.(?:txt|replay\.dat|(?:list\.)?report\.dat|graphs))");
  std::string stamp;
  RE2::FullMatch(name, kDumpName, &stamp);
  return stamp;
}

}  // namespace

std::string NewRequestId() {
  thread_local std::mt19937_64 random(std::random_device{}() * (uint64_t{1} << 32U) + std::random_device{}());
  return fmt::format("{:012x}", random() >> 16U);
}

std::string DumpStem(std::string_view module, std::string_view name, std::string_view request_id) {
  return fmt::format("{}.{}.{}-{}", SafePart(module), SafePart(name),
                     absl::FormatTime("%Y%m%dT%H%M%E6SZ", absl::Now(), absl::UTCTimeZone()), request_id);
}

DumpDirectory::DumpDirectory(const fs::path& path, size_t max_bytes, OnEviction on_eviction)
    : path_(fs::absolute(path)), max_bytes_(max_bytes), on_eviction_(std::move(on_eviction)) {
  Adopt();
}

// A name does not tell its caller, so the files of earlier runs count as those of a caller without a name.
void DumpDirectory::Adopt() {
  const StatusOr<PrivateDirectory> root = PrivateDirectory::Open(path_);
  if (!root.ok()) return;
  std::error_code ignored;
  std::multimap<std::string, std::pair<Entry, JobId>> by_age;
  std::map<std::pair<std::string, ino_t>, std::shared_ptr<Content>> contents;
  const auto adopt = [&](const std::string& name, const std::string& folder, const fs::path& file) {
    struct stat info = {};
    if (lstat(file.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return;
    const JobId owner{name.substr(0, name.find('.'))};
    std::shared_ptr<Content>& content = contents[{owner.name, info.st_ino}];
    if (!content) content = std::make_shared<Content>(Content{SpaceFor(info.st_size)});
    const auto time = Shares::Clock::from_sys(std::chrono::system_clock::from_time_t(info.st_mtime));
    by_age.insert({StampOf(name), {{folder, file.filename(), content, time}, owner}});
  };
  bool is_shared = false;
  for (const fs::directory_entry& entry : root->TakeStock()) {
    const std::string name = entry.path().filename();
    if (StampOf(name).empty()) {
      is_shared = true;
    } else if (!fs::is_directory(entry.symlink_status(ignored))) {
      adopt(name, "", entry);
    } else if (const StatusOr<PrivateDirectory> folder = root->OpenFolder(name); folder.ok()) {
      for (const fs::directory_entry& file : folder->TakeStock()) adopt(name, name, file);
    }
  }
  for (const auto& [stamp, found] : by_age) {
    const auto& [entry, owner] = found;
    Add({entry.folder, entry.file, owner}, entry.content, entry.time);
  }
  MakeRoom(*root, {}, 0, max_bytes_);
  is_open_to_others_ = !root->CloseToOthers(is_shared);
}

std::string DumpDirectory::PathOf(const DumpName& name) const {
  const fs::path folder = name.folder.empty() ? path_ : path_ / name.folder;
  return name.file.empty() ? folder : folder / name.file;
}

StatusOr<std::string> DumpDirectory::Write(const DumpName& name, std::string_view content,
                                           const std::string& digest) {
  std::unique_lock turn(large_write_, std::defer_lock);
  if (content.size() > kQuickWriteBytes) turn.lock();
  const std::scoped_lock lock(mutex_);
  std::string path = PathOf(name);
  GK_RETURN_IF_ERROR(AtFile(path, WriteLocked(name, content, name.folder.empty() ? digest : "")));
  ++files_written_;
  return path;
}

Status DumpDirectory::WriteLocked(const DumpName& name, std::string_view content, const std::string& digest) {
  if ((name.folder + name.file).find('/') != std::string::npos || name.folder == "..") {
    return Internal("the name leads outside the dump directory");
  }
  const size_t space = SpaceFor(content.size());
  if (space > max_bytes_) {
    return absl::ResourceExhaustedError(
        fmt::format("{} bytes are over the dump directory's limit of {}", space, max_bytes_));
  }
  GK_ASSIGN_OR_RETURN(const PrivateDirectory root, PrivateDirectory::Open(path_));
  if (Link(root, name, digest)) return OkStatus();
  const auto write = [&]() -> Status {
    const bool is_large = content.size() > kQuickWriteBytes;
    if (is_large) mutex_.unlock();
    const absl::Cleanup lock_again = [&] {
      if (is_large) mutex_.lock();
    };
    if (name.folder.empty()) return root.WriteNew(name.file, content);
    GK_ASSIGN_OR_RETURN(const PrivateDirectory folder, root.OpenFolder(name.folder));
    return folder.WriteNew(name.file, content);
  };
  if (!MakeRoom(root, name, space, max_bytes_)) {
    return absl::ResourceExhaustedError(fmt::format(
        "{} more bytes are over its module's share of the dump directory's limit of {}", space, max_bytes_));
  }
  Status written = write();
  if (const size_t lacking = root.Shortfall(written, space);
      lacking > 0 && lacking <= total_bytes_ && MakeRoom(root, name, space, total_bytes_ + space - lacking))
    written = write();
  GK_RETURN_IF_ERROR(written);
  Add(name, std::make_shared<Content>(Content{.bytes = space, .digest = digest}), Shares::Clock::now());
  MakeRoom(root, name, 0, max_bytes_);  // Small files may have taken some of it meanwhile.
  return OkStatus();
}

// False if there is no copy, or it takes no further name.
bool DumpDirectory::Link(const PrivateDirectory& root, const DumpName& name, const std::string& digest) {
  const auto job = jobs_.find(name.owner);
  if (job == jobs_.end() || !job->second.by_digest.contains(digest)) return false;
  std::shared_ptr<Content> content = job->second.by_digest.at(digest);
  if (!MakeRoom(root, name, kLinkBytes, max_bytes_) || content->names == 0 ||
      !root.LinkNew(content->latest_name, name.file))
    return false;
  Add(name, std::move(content), Shares::Clock::now());
  return true;
}

bool DumpDirectory::MakeRoom(const PrivateDirectory& root, const DumpName& name, size_t bytes, size_t limit) {
  const JobId& owner = name.owner;
  while (total_bytes_ + bytes > limit) {
    shares_.Set(owner, BytesOf(owner) + bytes);
    shares_.Touch(owner);
    const JobId victim = shares_.NextToGiveWay(owner);
    shares_.Set(owner, BytesOf(owner));
    if (bytes > 0 && victim == owner && BytesOf(owner) < total_bytes_ + bytes - limit) return false;
    const Entry& oldest = jobs_.at(victim).entries.front();
    if (!name.folder.empty() && oldest.folder == name.folder) return false;  // It is still being filled.
    on_eviction_({Eviction::Kind::kDump, Shares::Clock::now() < oldest.time + kFreshFor, victim, owner});
    RemoveOldest(root, victim);
  }
  return true;
}

void DumpDirectory::Add(const DumpName& name, std::shared_ptr<Content> content,
                        Shares::Clock::time_point time) {
  Job& job = jobs_[name.owner];
  const size_t bytes = content->names++ == 0 ? content->bytes : kLinkBytes;
  if (!content->digest.empty()) {
    content->latest_name = name.file;
    job.by_digest[content->digest] = content;
  }
  job.entries.push_back({name.folder, name.file, std::move(content), time});
  total_bytes_ += bytes;
  shares_.Set(name.owner, job.bytes += bytes);
  shares_.Touch(name.owner, time);
}

void DumpDirectory::RemoveOldest(const PrivateDirectory& root, const JobId& owner) {
  Job& job = jobs_.at(owner);
  const Entry entry = std::move(job.entries.front());
  job.entries.pop_front();
  if (entry.folder.empty()) {
    root.Remove(entry.file);
  } else if (const StatusOr<PrivateDirectory> folder = root.OpenFolder(entry.folder); folder.ok()) {
    folder->Remove(entry.file);
    root.RemoveFolderIfEmpty(entry.folder);
  }
  const bool is_last_name = --entry.content->names == 0;
  if (const auto known = job.by_digest.find(entry.content->digest);
      is_last_name && known != job.by_digest.end() && known->second == entry.content)
    job.by_digest.erase(known);
  const size_t bytes = is_last_name ? entry.content->bytes : kLinkBytes;
  total_bytes_ -= bytes;
  shares_.Set(owner, job.bytes -= bytes);
  if (job.entries.empty()) jobs_.erase(owner);
}

size_t DumpDirectory::BytesOf(const JobId& owner) const {
  const auto job = jobs_.find(owner);
  return job != jobs_.end() ? job->second.bytes : 0;
}

}  // namespace graphkiln
