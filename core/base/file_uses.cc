#include "core/base/file_uses.h"

#include <span>

#include "core/base/files.h"

namespace graphkiln {
namespace {

namespace fs = std::filesystem;

// weakly_canonical alone stops at a link whose target does not exist yet.
fs::path FuturePlace(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  path = fs::absolute(path, error);
  for (int i = 0; i < kMostLinks && fs::is_symlink(path, error); ++i)
    path = path.parent_path() / fs::read_symlink(path, error);
  const fs::path place = fs::weakly_canonical(path, error);
  return error ? path : place;
}

Status CheckApart(const FileUse& written, std::span<const FileUse> others) {
  for (const FileUse& other : others) {
    if (!IsSameFile(written.path, other.path)) continue;
    return AtFile(written.path, Invalid("{} would overwrite {} ({}); choose another name", written.role,
                                        other.role, Escape(other.path.native())));
  }
  return OkStatus();
}

}  // namespace

bool IsSameFile(const fs::path& one, const fs::path& other) {
  if (one.empty() || other.empty()) return false;
  std::error_code error;
  if (fs::exists(one, error)) return fs::is_regular_file(one, error) && fs::equivalent(one, other, error);
  return !fs::exists(other, error) && FuturePlace(one) == FuturePlace(other);
}

Status CheckOverwrites(const FileUses& uses) {
  for (size_t i = 0; i < uses.writes.size(); ++i) {
    GK_RETURN_IF_ERROR(CheckApart(uses.writes[i], uses.reads));
    GK_RETURN_IF_ERROR(CheckApart(uses.writes[i], std::span(uses.writes).first(i)));
  }
  return OkStatus();
}

}  // namespace graphkiln
