// An executable as it travels and is stored: with its version and a digest.
#pragma once

#include "core/base/status.h"
#include "graphkiln/v1/executable.pb.h"

namespace graphkiln::executable {

v1::SealedExecutable Seal(const v1::Executable& executable);
// Gives an executable that is whole, and has passed the checker.
StatusOr<v1::Executable> Unseal(const v1::SealedExecutable& sealed);

// The same, for the bytes of a .dat file.
std::string StoreFile(const v1::SealedExecutable& sealed);
StatusOr<v1::Executable> LoadFile(std::string_view bytes);

}  // namespace graphkiln::executable
