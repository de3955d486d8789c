// Protobuf messages of any size up to the format's limit.
#pragma once

#include <limits>
#include <memory>
#include <string>
#include <string_view>

#include <google/protobuf/arena.h>
#include <google/protobuf/message_lite.h>

#include "core/base/status.h"

namespace graphkiln {

inline constexpr size_t kMaxMessageBytes = std::numeric_limits<int>::max();

// A message on an arena of its own. With millions of parts, that is several times faster to build and free.
template <typename Message>
class OnArena {
 public:
  Message& operator*() const { return *message_; }
  Message* operator->() const { return message_; }

 private:
  static google::protobuf::ArenaOptions Options() {
    google::protobuf::ArenaOptions options;
    options.max_block_size = size_t{64} << 10U;
    return options;
  }

  std::unique_ptr<google::protobuf::Arena> arena_ = std::make_unique<google::protobuf::Arena>(Options());
  Message* message_ = google::protobuf::Arena::CreateMessage<Message>(arena_.get());
};

[[nodiscard]] inline bool Parse(std::string_view bytes, google::protobuf::MessageLite& message) {
  return bytes.size() <= kMaxMessageBytes &&
         message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

inline StatusOr<std::string> Serialize(const google::protobuf::MessageLite& message) {
  const size_t size = message.ByteSizeLong();
  if (size > kMaxMessageBytes) return Invalid("{} bytes are over protobuf's limit of 2 GB", size);
  std::string bytes(size, '\0');
  message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(bytes.data()));
  return bytes;
}

}  // namespace graphkiln
