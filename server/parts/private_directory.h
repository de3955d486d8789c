// How the server writes: in directories of mode 0700, files of mode 0400 that appear whole or not at all, and
// are never open to other users before that.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/files.h"

namespace graphkiln {

// What a file of that size takes on disk.
size_t SpaceFor(size_t bytes);

class PrivateDirectory {
 public:
  // Makes it and its parents if they are missing. Open it for each use, since an operator may clear it away.
  static StatusOr<PrivateDirectory> Open(const std::filesystem::path& path);
  static Status CheckWritable(const std::filesystem::path& path);

  // A folder directly in it, which is made if it is missing. A link is not followed.
  StatusOr<PrivateDirectory> OpenFolder(const std::string& name) const;

  // Fails if the name is taken.
  Status WriteNew(const std::string& name, std::string_view content) const;
  // Gives a file that is as WriteNew left it a further name, and the present time. False if it cannot.
  bool LinkNew(const std::string& existing, const std::string& name) const;
  // How much more free space the write that ended so would have needed. Zero if that is not why it failed.
  size_t Shortfall(const Status& written, size_t space) const;
  // Only a file that this user owns, and not through a link.
  StatusOr<std::string> Read(const std::string& name, size_t max_bytes) const;
  // Whether some process holds a lock on it.
  bool IsInUse(const std::string& name) const;
  // True if it is gone.
  bool Remove(const std::string& name) const;
  void RemoveFolderIfEmpty(const std::string& name) const;
  void SetTimeToNow(const std::string& name) const;

  std::vector<std::filesystem::directory_entry> List() const;
  // The same for a server that starts, once the files that a killed writer left unfinished are removed.
  std::vector<std::filesystem::directory_entry> TakeStock() const;

  // False if other users keep their access. They do if it `is_shared`, or is a place such as /tmp, since
  // closing it would break what else uses it.
  bool CloseToOthers(bool is_shared) const;

 private:
  PrivateDirectory(std::filesystem::path path, FileDescriptor descriptor)
      : path_(std::move(path)), descriptor_(std::move(descriptor)) {}

  FileDescriptor OpenFile(const std::string& name) const;

  std::filesystem::path path_;
  FileDescriptor descriptor_;
};

}  // namespace graphkiln
