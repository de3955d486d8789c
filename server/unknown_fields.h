// Protobuf skips a field that it does not know, so a newer client's option would have no effect, in silence.
#pragma once

#include <string_view>

#include <google/protobuf/descriptor.h>

#include "core/base/status.h"
#include "core/formats/fields.h"

namespace graphkiln {

// INVALID_ARGUMENT for such a field at any depth. The message has its number, this build and `client`, which
// is how the sender names itself. Damaged bytes are left for the parser to name.
Status RefuseUnknownFields(const Pieces& message, const google::protobuf::Descriptor& type,
                           std::string_view client);

}  // namespace graphkiln
