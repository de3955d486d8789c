#pragma once

#include <string>

#include "core/base/digest.h"
#include "core/base/files.h"

namespace graphkiln {

// Of this very program, since a version number stays the same across changes to a pass.
inline StatusOr<std::string> BuildDigest() {
  static const StatusOr<std::string> kDigest = []() -> StatusOr<std::string> {
    GK_ASSIGN_OR_RETURN(const Bytes program, Bytes::MapFile("/proc/self/exe"));
    return Digest(program.view());
  }();
  return kDigest;
}

}  // namespace graphkiln
