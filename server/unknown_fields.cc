#include "server/unknown_fields.h"

#include <google/protobuf/wire_format.h>

#include "core/base/build_name.h"
#include "core/base/text.h"

namespace graphkiln {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

// The parser refuses what is deeper.
constexpr int kDeepestMessage = 128;

// A known number with another wire type is skipped like an unknown one.
bool Fits(const Field& field, const FieldDescriptor& known) {
  using google::protobuf::internal::WireFormat;
  using google::protobuf::internal::WireFormatLite;
  return (field.has_length && known.is_packable()) ||
         WireFormatLite::GetTagWireType(static_cast<uint8_t>(field.whole.front())) ==
             WireFormat::WireTypeForFieldType(known.type());
}

// Such as "field 99 of graphkiln.v1.CompileOptions". Empty if all are known.
std::string FirstUnknownField(std::string_view message, const Descriptor& type, int depth) {
  while (!message.empty() && depth < kDeepestMessage) {
    const StatusOr<Field> field = TakeField(message);
    if (!field.ok() || field->number > FieldDescriptor::kMaxNumber) break;
    const FieldDescriptor* known = type.FindFieldByNumber(static_cast<int>(field->number));
    if (known == nullptr || !Fits(*field, *known))
      return fmt::format("field {} of {}", field->number, type.full_name());
    if (known->message_type() == nullptr) continue;
    if (std::string inner = FirstUnknownField(field->content, *known->message_type(), depth + 1);
        !inner.empty())
      return inner;
  }
  return "";
}

}  // namespace

Status RefuseUnknownFields(const Pieces& message, const Descriptor& type, std::string_view client) {
  for (const std::string_view piece : message) {
    const std::string field = FirstUnknownField(piece, type, 0);
    if (field.empty()) continue;
    return Invalid("this server, {}, does not know {}, which {} set; upgrade the server, or leave it out",
                   BuildName(), field, client.empty() ? "an unnamed client" : "the client " + Cite(client));
  }
  return OkStatus();
}

}  // namespace graphkiln
