#include "core/base/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <utility>

#include "core/base/files.h"

namespace graphkiln {

Bytes::Bytes(std::string data) {
  auto owner = std::make_shared<const std::string>(std::move(data));
  view_ = *owner;
  owner_ = std::move(owner);
}

StatusOr<Bytes> Bytes::MapFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info = {};
  if (!file || fstat(file.get(), &info) != 0) return ErrnoError("cannot read the file");
  if (!S_ISREG(info.st_mode)) return Invalid("not a regular file");
  const auto size = static_cast<size_t>(info.st_size);
  Bytes bytes;
  if (size == 0) return bytes;

  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) return ErrnoError("cannot map the file");
  bytes.view_ = {static_cast<const char*>(start), size};
  bytes.owner_ = std::shared_ptr<void>(start, [size](void* mapping) { munmap(mapping, size); });
  bytes.mapped_ = true;
  return bytes;
}

Bytes Bytes::Slice(std::string_view part) const {
  Bytes slice = *this;
  slice.view_ = part;
  return slice;
}

void Bytes::ReleasePages() const {
  const auto page = static_cast<size_t>(getpagesize());
  if (!mapped_ || size() < page) return;
  const size_t before = reinterpret_cast<uintptr_t>(view_.data()) % page;
  madvise(const_cast<char*>(view_.data() - before), before + size(), MADV_DONTNEED);
}

}  // namespace graphkiln
