// Serialised protobuf, a field at a time. A message takes ten times the memory of its bytes, so one that
// holds a large graph or a weight is never parsed or built whole.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"

namespace google::protobuf {
class MessageLite;
}

namespace graphkiln {

// One field of a protobuf message.
struct Field {
  uint64_t number = 0;
  bool has_length = false;
  std::string_view content;  // If it has a length.
  std::string_view whole;
};

// Takes the next field off `message`.
StatusOr<Field> TakeField(std::string_view& message);

// What comes before the content of a field that has a length.
std::string FieldHeader(uint64_t number, size_t size);
void AppendField(std::string& message, uint64_t number, std::string_view content);

// The contents of a field each time it occurs: the items of a repeated one, or the parts of one message.
using Pieces = std::vector<std::string_view>;

// Parses all but one field into `rest`, and gives that one unparsed. Nothing if the bytes are not valid.
std::optional<Pieces> ParseExcept(const Pieces& message, uint64_t number,
                                  google::protobuf::MessageLite& rest);

}  // namespace graphkiln
