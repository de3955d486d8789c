// Attributes and tensors to and from their messages.
#pragma once

#include <functional>

#include "core/base/status.h"
#include "core/ir/attribute.h"
#include "graphkiln/v1/graph.pb.h"

namespace graphkiln {

// A graph has a size as text, and an executable as a position in its table.
using WriteSize = std::function<void(const Dim& size, v1::Argument& proto)>;
using ReadSize = std::function<StatusOr<Dim>(const v1::Argument& proto)>;
void WriteSizeAsText(const Dim& size, v1::Argument& proto);
StatusOr<Dim> ReadSizeFromText(const v1::Argument& proto);

// Of any attribute but one that holds regions.
void ToProto(const AttributeValue& value, v1::Attribute& proto,
             const WriteSize& write_size = WriteSizeAsText);
StatusOr<AttributeValue> FromProto(const v1::Attribute& proto, const ReadSize& read_size = ReadSizeFromText);

void ToProto(const Tensor& tensor, v1::Tensor& proto);
StatusOr<Tensor> FromProto(const v1::Tensor& proto);

}  // namespace graphkiln
