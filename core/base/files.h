// Reading files, and writing them so that a failure leaves the earlier one whole.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace graphkiln {

// "<what>: <the text of errno>".
Status ErrnoError(std::string_view what);

// Names the file in which an error happened. `Result` is a Status or a StatusOr.
template <typename Result>
auto AtFile(const std::filesystem::path& path, Result&& result) {
  return At(Escape(path.native()), std::forward<Result>(result));
}

class FileDescriptor {
 public:
  explicit FileDescriptor(int descriptor = -1) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return descriptor_; }
  // For another owner.
  int Release() { return std::exchange(descriptor_, -1); }
  explicit operator bool() const { return descriptor_ >= 0; }

  // All of a regular file.
  StatusOr<std::string> Read(size_t max_bytes) const;
  Status Write(std::string_view data) const;
  // Waits for it. False where the file system has no locks.
  bool Lock() const;
  bool is_removed() const;
  // Network file systems report a failed write only here.
  Status Close();

 private:
  int descriptor_;
};

// A name for a file that is still being written. No other writer picks the same.
std::string PartialFileName();
bool IsPartialFileName(std::string_view name);

// The files in the folder of `prefix` whose names start as its last part does.
std::vector<std::filesystem::path> FilesStartingWith(const std::filesystem::path& prefix);

// Written beside its target, and takes the target's place on Commit. Without Commit it leaves nothing, and
// what a killed writer leaves is removed by the target's next one. A device, a pipe or a name such as
// /dev/stdout cannot be replaced, and is written directly.
class AtomicFile {
 public:
  static StatusOr<AtomicFile> Create(const std::filesystem::path& target);
  AtomicFile(AtomicFile&& other) noexcept;
  ~AtomicFile();

  // A hint of the size in all, which makes writing faster.
  void Reserve(size_t bytes) const;
  Status Append(std::string_view data);
  Status Append(const Bytes& data);
  size_t size() const { return size_; }
  // Where the bytes are until Commit. Empty if the target is written directly.
  const std::filesystem::path& partial_path() const { return partial_; }

  // Ends the writing, after which only the rename is left to fail. Commit calls it if nobody has.
  Status Finish();
  Status Commit() { return CommitAs(target_); }
  // Under another name in the target's folder.
  Status CommitAs(const std::filesystem::path& path);

 private:
  AtomicFile() = default;
  void CreatePartial(unsigned mode);

  std::filesystem::path target_;
  std::filesystem::path partial_;
  FileDescriptor file_;
  FileDescriptor lock_;  // On the partial file. It tells other writers that this one is alive.
  std::string buffer_;
  size_t size_ = 0;
  bool replaces_ = false;
};

// For a file that may change meanwhile, which a mapping would not survive.
StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t max_bytes);
Status WriteFile(const std::filesystem::path& target, std::string_view content);

}  // namespace graphkiln
