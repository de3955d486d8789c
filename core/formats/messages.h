// Protobuf messages of any size up to the format's limit.
#pragma once

#include <limits>
#include <string>
#include <string_view>
#include <tuple>

#include <google/protobuf/message_lite.h>

#include "core/base/status.h"

namespace graphkiln {

inline constexpr size_t kMaxMessageBytes = std::numeric_limits<int>::max();

[[nodiscard]] inline bool Parse(std::string_view bytes, google::protobuf::MessageLite& message) {
  return bytes.size() <= kMaxMessageBytes &&
         message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

inline StatusOr<std::string> Serialize(const google::protobuf::MessageLite& message) {
  const size_t size = message.ByteSizeLong();
  if (size > kMaxMessageBytes) return Invalid("{} bytes are over protobuf's limit of 2 GB", size);
  std::string bytes(size, '\0');
  std::ignore = message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(bytes.data()));
  return bytes;
}

}  // namespace graphkiln
