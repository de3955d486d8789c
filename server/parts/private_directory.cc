#include "server/parts/private_directory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace graphkiln {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kFileMode = 0400;
constexpr mode_t kDirectoryMode = 0700;
constexpr int kOpenDirectory = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

// The umask can only take permissions away from a new directory, and chmod then gives ours back.
bool MakeDirectory(int parent, const char* name) {
  return mkdirat(parent, name, kDirectoryMode) == 0 ? fchmodat(parent, name, kDirectoryMode, 0) == 0
                                                    : errno == EEXIST;
}

}  // namespace

size_t SpaceFor(size_t bytes) {
  constexpr size_t kBlockBytes = 4096;
  return std::max<size_t>(1, (bytes + kBlockBytes - 1) / kBlockBytes) * kBlockBytes;
}

StatusOr<PrivateDirectory> PrivateDirectory::Open(const fs::path& path) {
  FileDescriptor descriptor(open(path.c_str(), kOpenDirectory));
  if (!descriptor && errno == ENOENT) {
    fs::path prefix;
    for (const fs::path& part : path) {
      prefix /= part;
      if (!MakeDirectory(AT_FDCWD, prefix.c_str())) return ErrnoError("cannot create the directory");
    }
    descriptor = FileDescriptor(open(path.c_str(), kOpenDirectory));
  }
  if (!descriptor) return ErrnoError("cannot open the directory");
  return PrivateDirectory(path, std::move(descriptor));
}

Status PrivateDirectory::CheckWritable(const fs::path& path) {
  GK_RETURN_IF_ERROR(Open(path).status());
  return access(path.c_str(), W_OK) == 0 ? OkStatus() : ErrnoError("cannot write in the directory");
}

StatusOr<PrivateDirectory> PrivateDirectory::OpenFolder(const std::string& name) const {
  if (!MakeDirectory(descriptor_.get(), name.c_str())) return ErrnoError("cannot create the folder");
  FileDescriptor folder(openat(descriptor_.get(), name.c_str(), kOpenDirectory | O_NOFOLLOW));
  if (!folder) return ErrnoError("cannot open the folder");
  return PrivateDirectory(path_ / name, std::move(folder));
}

Status PrivateDirectory::WriteNew(const std::string& name, std::string_view content) const {
  const int here = descriptor_.get();
  const std::string partial = PartialFileName();
  FileDescriptor file(openat(here, partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kFileMode));
  if (!file) return ErrnoError("cannot create the file");
  // The lock tells a server that starts meanwhile that this writer is alive.
  const FileDescriptor lock(fcntl(file.get(), F_DUPFD_CLOEXEC, 0));
  flock(lock.get(), LOCK_EX | LOCK_NB);
  Status status =
      fchmod(file.get(), kFileMode) == 0 ? file.Write(content) : ErrnoError("cannot set the file's mode");
  status.Update(file.Close());
  // A link, unlike a rename, fails if the name is taken.
  if (status.ok() && linkat(here, partial.c_str(), here, name.c_str(), 0) != 0)
    status = ErrnoError("cannot name the file");
  Remove(partial);
  return status;
}

bool PrivateDirectory::LinkNew(const std::string& existing, const std::string& name) const {
  const int here = descriptor_.get();
  struct stat info = {};
  if (fstatat(here, existing.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0 ||
      info.st_mode != (S_IFREG | kFileMode) || info.st_uid != geteuid() ||
      linkat(here, existing.c_str(), here, name.c_str(), 0) != 0)
    return false;
  SetTimeToNow(name);
  return true;
}

size_t PrivateDirectory::Shortfall(const Status& written, size_t space) const {
  struct statvfs disk = {};
  if (!absl::IsResourceExhausted(written) || fstatvfs(descriptor_.get(), &disk) != 0) return 0;
  return space - std::min<size_t>(space, disk.f_bavail * disk.f_frsize);
}

FileDescriptor PrivateDirectory::OpenFile(const std::string& name) const {
  return FileDescriptor(
      openat(descriptor_.get(), name.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

StatusOr<std::string> PrivateDirectory::Read(const std::string& name, size_t max_bytes) const {
  const FileDescriptor file = OpenFile(name);
  struct stat info = {};
  if (!file || fstat(file.get(), &info) != 0) return ErrnoError("cannot read the file");
  if (info.st_uid != geteuid()) return absl::PermissionDeniedError("another user owns the file");
  return file.Read(max_bytes);
}

bool PrivateDirectory::IsInUse(const std::string& name) const {
  return flock(OpenFile(name).get(), LOCK_SH | LOCK_NB) != 0;
}

bool PrivateDirectory::Remove(const std::string& name) const {
  return unlinkat(descriptor_.get(), name.c_str(), 0) == 0 || errno == ENOENT;
}

void PrivateDirectory::RemoveFolderIfEmpty(const std::string& name) const {
  unlinkat(descriptor_.get(), name.c_str(), AT_REMOVEDIR);
}

void PrivateDirectory::SetTimeToNow(const std::string& name) const {
  utimensat(descriptor_.get(), name.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
}

std::vector<fs::directory_entry> PrivateDirectory::List() const {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator next(path_, error); next != fs::directory_iterator(); next.increment(error))
    entries.push_back(*next);
  return entries;
}

std::vector<fs::directory_entry> PrivateDirectory::TakeStock() const {
  std::vector<fs::directory_entry> entries;
  for (const fs::directory_entry& entry : List()) {
    if (const std::string name = entry.path().filename(); !IsPartialFileName(name)) {
      entries.push_back(entry);
    } else if (!IsInUse(name)) {
      Remove(name);
    }
  }
  return entries;
}

bool PrivateDirectory::CloseToOthers(bool is_shared) const {
  struct stat info = {};
  if (fstat(descriptor_.get(), &info) != 0 || (info.st_mode & (S_IRWXG | S_IRWXO)) == 0) return true;
  return !is_shared && (info.st_mode & S_ISVTX) == 0 &&
         fchmod(descriptor_.get(), info.st_mode & kDirectoryMode) == 0;
}

}  // namespace graphkiln
