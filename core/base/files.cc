#include "core/base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <system_error>

#include "core/base/digest.h"

namespace graphkiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartialPrefix = ".graphkiln-partial-";
constexpr size_t kBufferBytes = size_t{64} << 10U;
constexpr size_t kStreamedBytes = size_t{2} << 20U;
// A larger write makes the kernel find huge pages for its cache, which a virtual machine may be slow to get.
constexpr size_t kLargestWrite = size_t{256} << 10U;

std::string RandomDigits() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

// Such a link leads to a regular file when a shell has redirected the descriptor.
bool NamesDescriptor(const fs::path& path) {
  std::error_code error;
  if (!fs::is_symlink(path, error)) return false;
  const fs::path folder = fs::canonical(fs::absolute(path, error).parent_path(), error);
  return folder == "/dev" || folder.native().starts_with("/proc/");
}

// Starts with a digest of the target's name, by which the next writer finds the file if this one is killed.
fs::path NewPartialPath(const fs::path& target) {
  fs::path path =
      target.parent_path() / fmt::format("{}{:.16}-", kPartialPrefix, Digest(target.filename().native()));
  for (const fs::path& earlier : FilesStartingWith(path)) {
    const FileDescriptor file(open(earlier.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (flock(file.get(), LOCK_SH | LOCK_NB) == 0) unlink(earlier.c_str());
  }
  return path += RandomDigits();
}

}  // namespace

Status ErrnoError(std::string_view what) {
  const int error = errno;
  return {absl::ErrnoToStatusCode(error),
          fmt::format("{}: {}", what, std::generic_category().message(error))};
}

FileDescriptor::~FileDescriptor() {
  if (*this) close(descriptor_);
}

StatusOr<std::string> FileDescriptor::Read(size_t max_bytes) const {
  struct stat info = {};
  if (fstat(descriptor_, &info) != 0) return ErrnoError("cannot read the file");
  if (!S_ISREG(info.st_mode)) return Invalid("not a regular file");
  if (std::cmp_greater(info.st_size, max_bytes))
    return Invalid("it is over the limit of {} bytes", max_bytes);
  std::string content(info.st_size, '\0');
  for (size_t done = 0; done < content.size();) {
    const ssize_t count = read(descriptor_, &content[done], content.size() - done);
    if (count < 0 && errno != EINTR) return ErrnoError("cannot read the file");
    if (count == 0) content.resize(done);
    if (count > 0) done += count;
  }
  return content;
}

Status FileDescriptor::Write(std::string_view data) const {
  while (!data.empty()) {
    const ssize_t written = write(descriptor_, data.data(), std::min(data.size(), kLargestWrite));
    if (written < 0 && errno != EINTR) return ErrnoError("cannot write");
    if (written > 0) data.remove_prefix(written);
  }
  return OkStatus();
}

bool FileDescriptor::Lock() const { return flock(descriptor_, LOCK_EX) == 0; }

bool FileDescriptor::is_removed() const {
  struct stat info = {};
  return fstat(descriptor_, &info) == 0 ? info.st_nlink == 0 : errno == ESTALE;
}

Status FileDescriptor::Close() { return close(Release()) == 0 ? OkStatus() : ErrnoError("cannot write"); }

std::string PartialFileName() { return std::string(kPartialPrefix) + RandomDigits(); }

bool IsPartialFileName(std::string_view name) { return name.starts_with(kPartialPrefix); }

std::vector<fs::path> FilesStartingWith(const fs::path& prefix) {
  const std::string start = prefix.filename();
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator next(prefix.parent_path() / ".", error); next != fs::directory_iterator();
       next.increment(error)) {
    if (next->path().filename().native().starts_with(start)) files.push_back(next->path());
  }
  return files;
}

StatusOr<AtomicFile> AtomicFile::Create(const fs::path& target) {
  AtomicFile result;
  struct stat earlier = {};
  const bool exists = stat(target.c_str(), &earlier) == 0;
  if (exists && (!S_ISREG(earlier.st_mode) || NamesDescriptor(target))) {
    const int place = S_ISREG(earlier.st_mode) ? O_APPEND : 0;
    result.file_ = FileDescriptor(open(target.c_str(), O_WRONLY | O_CLOEXEC | place));
  } else {
    result.target_ = target;
    result.replaces_ = exists;
    // A private file stays private.
    result.CreatePartial(exists ? earlier.st_mode & ACCESSPERMS : DEFFILEMODE);
  }
  if (!result.file_) return ErrnoError("cannot create the file");
  return result;
}

// Until it is locked, another writer may take the file for a dead one's and remove it.
void AtomicFile::CreatePartial(unsigned mode) {
  do {
    partial_ = NewPartialPath(target_);
    file_ = FileDescriptor(open(partial_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!file_) return;
    lock_ = FileDescriptor(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0));
  } while (lock_.Lock() && lock_.is_removed());
}

AtomicFile::AtomicFile(AtomicFile&& other) noexcept
    : target_(std::move(other.target_)),
      partial_(std::exchange(other.partial_, {})),
      file_(std::move(other.file_)),
      lock_(std::move(other.lock_)),
      buffer_(std::move(other.buffer_)),
      size_(other.size_),
      replaces_(other.replaces_) {}

AtomicFile::~AtomicFile() {
  if (!partial_.empty()) unlink(partial_.c_str());
}

// Without it, ext4 puts a file on disk before it replaces another, which then survives a power cut.
void AtomicFile::Reserve(size_t bytes) const {
  if (!replaces_) fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(bytes));
}

Status AtomicFile::Append(std::string_view data) {
  size_ += data.size();
  if (buffer_.size() + data.size() > kBufferBytes) {
    GK_RETURN_IF_ERROR(file_.Write(buffer_));
    buffer_.clear();
    if (data.size() > kBufferBytes) return file_.Write(data);
  }
  buffer_ += data;
  return OkStatus();
}

Status AtomicFile::Append(const Bytes& data) {
  for (size_t start = 0; start < data.size(); start += kStreamedBytes) {
    const Bytes part = data.Slice(data.view().substr(start, kStreamedBytes));
    GK_RETURN_IF_ERROR(Append(part.view()));
    part.ReleasePages();
  }
  return OkStatus();
}

Status AtomicFile::Finish() {
  if (!file_) return OkStatus();
  GK_RETURN_IF_ERROR(file_.Write(buffer_));
  return file_.Close();
}

Status AtomicFile::CommitAs(const fs::path& path) {
  GK_RETURN_IF_ERROR(Finish());
  if (!partial_.empty() && rename(partial_.c_str(), path.c_str()) != 0) {
    return ErrnoError("cannot replace the file");
  }
  partial_.clear();
  lock_ = FileDescriptor();
  return OkStatus();
}

StatusOr<std::string> ReadFile(const fs::path& path, size_t max_bytes) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file ? file.Read(max_bytes) : ErrnoError("cannot read the file");
}

Status WriteFile(const fs::path& target, std::string_view content) {
  GK_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(target));
  GK_RETURN_IF_ERROR(file.Append(content));
  return file.Commit();
}

}  // namespace graphkiln
