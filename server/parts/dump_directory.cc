#include "server/parts/dump_directory.h"

#include <map>
#include <random>

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>
#include <re2/re2.h>

#include "core/base/text.h"

namespace graphkiln {
namespace {

namespace fs = std::filesystem;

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
      R"(.+\.(\d{8}T\d{6}\.\d{6}Z-[0-9a-f]{12})\.(?:txt|replay\.dat|report\.dat|graphs))");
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

DumpDirectory::DumpDirectory(const fs::path& path, size_t max_bytes)
    : path_(fs::absolute(path)), max_bytes_(max_bytes) {
  Adopt();
}

void DumpDirectory::Adopt() {
  const StatusOr<PrivateDirectory> root = PrivateDirectory::Open(path_);
  if (!root.ok()) return;
  std::error_code ignored;
  std::multimap<std::string, Entry> by_age;
  const auto adopt = [&](const std::string& stamp, const std::string& folder,
                         const fs::directory_entry& file) {
    if (fs::is_regular_file(file.symlink_status(ignored)))
      by_age.emplace(stamp, Entry{{folder, file.path().filename()}, SpaceFor(file.file_size(ignored))});
  };
  bool is_shared = false;
  for (const fs::directory_entry& entry : root->TakeStock()) {
    const std::string name = entry.path().filename();
    const std::string stamp = StampOf(name);
    if (stamp.empty()) {
      is_shared = true;
    } else if (!fs::is_directory(entry.symlink_status(ignored))) {
      adopt(stamp, "", entry);
    } else if (const StatusOr<PrivateDirectory> folder = root->OpenFolder(name); folder.ok()) {
      for (const fs::directory_entry& file : folder->TakeStock()) adopt(stamp, name, file);
    }
  }
  for (auto& [stamp, entry] : by_age) total_bytes_ += entries_.emplace_back(std::move(entry)).bytes;
  ShrinkTo(*root, max_bytes_);
  is_open_to_others_ = !root->CloseToOthers(is_shared);
}

std::string DumpDirectory::PathOf(const DumpName& name) const {
  const fs::path folder = name.folder.empty() ? path_ : path_ / name.folder;
  return name.file.empty() ? folder : folder / name.file;
}

StatusOr<std::string> DumpDirectory::Write(const DumpName& name, std::string_view content) {
  const std::scoped_lock lock(mutex_);
  std::string path = PathOf(name);
  GK_RETURN_IF_ERROR(AtFile(path, WriteLocked(name, content)));
  return path;
}

Status DumpDirectory::WriteLocked(const DumpName& name, std::string_view content) {
  if ((name.folder + name.file).find('/') != std::string::npos || name.folder == "..") {
    return Internal("the name leads outside the dump directory");
  }
  const size_t space = SpaceFor(content.size());
  if (space > max_bytes_) {
    return absl::ResourceExhaustedError(
        fmt::format("{} bytes are over the dump directory's limit of {}", space, max_bytes_));
  }
  GK_ASSIGN_OR_RETURN(const PrivateDirectory root, PrivateDirectory::Open(path_));
  const auto write = [&]() -> Status {
    if (name.folder.empty()) return root.WriteNew(name.file, content);
    GK_ASSIGN_OR_RETURN(const PrivateDirectory folder, root.OpenFolder(name.folder));
    return folder.WriteNew(name.file, content);
  };
  ShrinkTo(root, max_bytes_ - space);
  Status written = write();
  if (const size_t lacking = root.Shortfall(written, space); lacking > 0 && lacking <= total_bytes_) {
    ShrinkTo(root, total_bytes_ - lacking);
    written = write();
  }
  GK_RETURN_IF_ERROR(written);
  total_bytes_ += entries_.emplace_back(Entry{name, space}).bytes;
  ++files_written_;
  return OkStatus();
}

void DumpDirectory::ShrinkTo(const PrivateDirectory& root, size_t bytes) {
  for (; total_bytes_ > bytes; entries_.pop_front()) {
    const auto& [name, size] = entries_.front();
    if (name.folder.empty()) {
      root.Remove(name.file);
    } else if (const StatusOr<PrivateDirectory> folder = root.OpenFolder(name.folder); folder.ok()) {
      folder->Remove(name.file);
      root.RemoveFolderIfEmpty(name.folder);
    }
    total_bytes_ -= size;
  }
}

}  // namespace graphkiln
