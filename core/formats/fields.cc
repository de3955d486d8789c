#include "core/formats/fields.h"

#include <optional>

#include "core/formats/messages.h"

namespace graphkiln {
namespace {

enum WireType : uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kLength = 2,
  kGroupStart = 3,
  kGroupEnd = 4,
  kFixed32 = 5
};
constexpr unsigned kWireTypeBits = 3;

std::optional<uint64_t> TakeVarint(std::string_view& bytes) {
  uint64_t number = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    number |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return number;
  }
  return std::nullopt;
}

}  // namespace

StatusOr<Field> TakeField(std::string_view& message) {
  const std::string_view start = message;
  const std::optional<uint64_t> tag = TakeVarint(message);
  Field field{.number = tag.value_or(0) >> kWireTypeBits};
  std::optional<uint64_t> size;
  switch (tag.value_or(0) % (1U << kWireTypeBits)) {
    case kVarint: size = TakeVarint(message) ? std::optional<uint64_t>(0) : std::nullopt; break;
    case kFixed64: size = 8; break;
    case kFixed32: size = 4; break;
    case kGroupStart:
    case kGroupEnd: size = 0; break;
    case kLength:
      field.has_length = true;
      size = TakeVarint(message);
      break;
    default: break;
  }
  if (field.number == 0 || !size)
    return Invalid("the file is cut short or damaged: it is not valid protobuf");
  if (*size > message.size()) {
    return Invalid(
        "the file is cut short, as by an unfinished download: a part of it needs {} bytes, but only {} are "
        "left",
        *size, message.size());
  }
  field.content = message.substr(0, *size);
  message.remove_prefix(*size);
  field.whole = start.substr(0, start.size() - message.size());
  return field;
}

std::string FieldHeader(uint64_t number, size_t size) {
  std::string header;
  for (uint64_t varint : {number << kWireTypeBits | kLength, uint64_t{size}}) {
    for (; varint >= 0x80; varint >>= 7U) header += static_cast<char>(varint | 0x80U);
    header += static_cast<char>(varint);
  }
  return header;
}

void AppendField(std::string& message, uint64_t number, std::string_view content) {
  message.append(FieldHeader(number, content.size())).append(content);
}

std::optional<Pieces> ParseExcept(const Pieces& message, uint64_t number,
                                  google::protobuf::MessageLite& rest) {
  Pieces contents;
  std::string others;
  for (std::string_view piece : message) {
    while (!piece.empty()) {
      const StatusOr<Field> field = TakeField(piece);
      if (!field.ok()) return std::nullopt;
      if (field->number == number && field->has_length) {
        contents.push_back(field->content);
      } else {
        others += field->whole;
      }
    }
  }
  if (!Parse(others, rest)) return std::nullopt;
  return contents;
}

}  // namespace graphkiln
