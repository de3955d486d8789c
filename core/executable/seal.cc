#include "core/executable/seal.h"

#include "core/base/digest.h"
#include "core/executable/checker.h"
#include "core/formats/messages.h"
#include "core/formats/stored.h"

namespace graphkiln::executable {

v1::SealedExecutable Seal(const v1::Executable& executable) {
  v1::SealedExecutable sealed;
  sealed.set_version(kExecutableVersion);
  sealed.set_content(executable.SerializeAsString());
  sealed.set_sha256(Digest(sealed.content()));
  return sealed;
}

StatusOr<v1::Executable> Unseal(const v1::SealedExecutable& sealed) {
  if (sealed.version() > kExecutableVersion)
    return Invalid("the executable has version {}, and this release reads up to {}", sealed.version(),
                   kExecutableVersion);
  v1::Executable executable;
  if (sealed.version() == 0 || Digest(sealed.content()) != sealed.sha256() ||
      !Parse(sealed.content(), executable))
    return Invalid("the executable is cut short or damaged");
  GK_RETURN_IF_ERROR(Check(executable));
  return executable;
}

std::string StoreFile(const v1::SealedExecutable& sealed) {
  return StoreExecutable(sealed.SerializeAsString());
}

StatusOr<v1::Executable> LoadFile(std::string_view bytes) {
  GK_ASSIGN_OR_RETURN(const std::string content, LoadExecutable(bytes));
  v1::SealedExecutable sealed;
  if (!Parse(content, sealed)) return Invalid("the executable is cut short or damaged");
  return Unseal(sealed);
}

}  // namespace graphkiln::executable
