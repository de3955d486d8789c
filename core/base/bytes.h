// Immutable bytes that are cheap to copy, on the heap or in a mapped file.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "core/base/status.h"

namespace graphkiln {

class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(std::string data);

  // Maps a regular file. Nothing is read until it is looked at.
  static StatusOr<Bytes> MapFile(const std::filesystem::path& path);

  std::string_view view() const { return view_; }
  size_t size() const { return view_.size(); }

  // `part` must lie inside view().
  Bytes Slice(std::string_view part) const;

  // Gives mapped pages back, so that streaming a file keeps the process small. The bytes stay readable.
  void ReleasePages() const;

  // Two views of one weight are equal without being read.
  friend bool operator==(const Bytes& a, const Bytes& b) {
    return a.size() == b.size() && (a.view_.data() == b.view_.data() || a.view_ == b.view_);
  }

 private:
  std::string_view view_;
  std::shared_ptr<const void> owner_;
  bool mapped_ = false;
};

}  // namespace graphkiln
