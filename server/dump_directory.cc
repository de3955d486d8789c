#include "server/dump_directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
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

constexpr mode_t kFileMode = 0400;
constexpr mode_t kDirectoryMode = 0700;
constexpr int kOpenDirectory = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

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

std::vector<fs::directory_entry> List(const fs::path& directory) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator next(directory, error); next != fs::directory_iterator(); next.increment(error))
    entries.push_back(*next);
  return entries;
}

// The umask can only take permissions away from a new directory, and chmod then gives ours back.
bool MakeDirectory(int parent, const char* name) {
  return mkdirat(parent, name, kDirectoryMode) == 0 ? fchmodat(parent, name, kDirectoryMode, 0) == 0
                                                    : errno == EEXIST;
}

FileDescriptor OpenFolder(const FileDescriptor& root, const std::string& folder) {
  return FileDescriptor(
      openat(root.get(), folder.empty() ? "." : folder.c_str(), kOpenDirectory | O_NOFOLLOW));
}

Status WriteNew(const FileDescriptor& folder, const std::string& name, std::string_view content) {
  const std::string partial = PartialFileName();
  FileDescriptor file(
      openat(folder.get(), partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kFileMode));
  if (!file) return ErrnoError("cannot create the file");
  Status status =
      fchmod(file.get(), kFileMode) == 0 ? file.Write(content) : ErrnoError("cannot set the file's mode");
  status.Update(file.Close());
  // A link, unlike a rename, fails if the name is taken.
  if (status.ok() && linkat(folder.get(), partial.c_str(), folder.get(), name.c_str(), 0) != 0)
    status = ErrnoError("cannot name the file");
  unlinkat(folder.get(), partial.c_str(), 0);
  return status;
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
  const StatusOr<FileDescriptor> root = OpenRoot();
  if (!root.ok()) return;
  std::error_code ignored;
  std::multimap<std::string, Entry> by_age;
  const auto adopt = [&](const std::string& stamp, const std::string& folder,
                         const fs::directory_entry& file) {
    if (fs::is_regular_file(file.symlink_status(ignored)))
      by_age.emplace(stamp, Entry{{folder, file.path().filename()}, file.file_size(ignored)});
  };
  bool is_shared = false;
  for (const fs::directory_entry& entry : List(path_)) {
    const std::string name = entry.path().filename();
    const std::string stamp = StampOf(name);
    if (IsPartialFileName(name)) {
      adopt("", "", entry);  // Left by a crash, and first to go.
    } else if (stamp.empty()) {
      is_shared = true;
    } else if (fs::is_directory(entry.symlink_status(ignored))) {
      for (const fs::directory_entry& file : List(entry.path())) adopt(stamp, name, file);
    } else {
      adopt(stamp, "", entry);
    }
  }
  for (auto& [stamp, entry] : by_age) total_bytes_ += entries_.emplace_back(std::move(entry)).bytes;
  MakeRoom(*root, 0);

  // Closing a directory such as /tmp, or one with other files in it, would break what else uses it.
  struct stat info = {};
  if (fstat(root->get(), &info) != 0 || (info.st_mode & (S_IRWXG | S_IRWXO)) == 0) return;
  is_open_to_others_ =
      is_shared || (info.st_mode & S_ISVTX) != 0 || fchmod(root->get(), info.st_mode & kDirectoryMode) != 0;
}

// Opened for each write, since an operator may clear the directory away while the server runs.
StatusOr<FileDescriptor> DumpDirectory::OpenRoot() const {
  FileDescriptor root(open(path_.c_str(), kOpenDirectory));
  if (!root && errno == ENOENT) {
    fs::path prefix;
    for (const fs::path& part : path_) {
      prefix /= part;
      if (!MakeDirectory(AT_FDCWD, prefix.c_str())) return ErrnoError("cannot create the dump directory");
    }
    root = FileDescriptor(open(path_.c_str(), kOpenDirectory));
  }
  if (!root) return ErrnoError("cannot open the dump directory");
  return root;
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
  if (content.size() > max_bytes_) {
    return absl::ResourceExhaustedError(
        fmt::format("{} bytes are over the dump directory's limit of {}", content.size(), max_bytes_));
  }
  GK_ASSIGN_OR_RETURN(const FileDescriptor root, OpenRoot());
  MakeRoom(root, content.size());
  if (!name.folder.empty() && !MakeDirectory(root.get(), name.folder.c_str()))
    return ErrnoError("cannot create the folder");
  const FileDescriptor folder = OpenFolder(root, name.folder);
  if (!folder) return ErrnoError("cannot open the folder");
  GK_RETURN_IF_ERROR(WriteNew(folder, name.file, content));
  total_bytes_ += entries_.emplace_back(Entry{name, content.size()}).bytes;
  return OkStatus();
}

void DumpDirectory::MakeRoom(const FileDescriptor& root, size_t bytes) {
  for (; total_bytes_ + bytes > max_bytes_; entries_.pop_front()) {
    const auto& [name, size] = entries_.front();
    unlinkat(OpenFolder(root, name.folder).get(), name.file.c_str(), 0);
    if (!name.folder.empty()) unlinkat(root.get(), name.folder.c_str(), AT_REMOVEDIR);  // Once it is empty.
    total_bytes_ -= size;
  }
}

}  // namespace graphkiln
