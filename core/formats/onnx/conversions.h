// ONNX's names, types, tensors and attributes as the IR's, and back.
#pragma once

#include <string>
#include <string_view>

#include "core/formats/onnx/envelope.h"

namespace graphkiln::onnx {

// Names travel as UTF-8, and ONNX files hold any bytes. A stray byte becomes a private-use character.
std::string NameFromOnnx(std::string_view bytes);
std::string NameToOnnx(std::string_view name);

// ONNX's own domain has two spellings, and the IR one.
std::string DomainFromOnnx(std::string_view domain);

// Where in the model a node came from, as PyTorch's exporters and those that use paths as names say it.
std::string_view ScopeOf(const NodeProto& node);

// People give one name to two sizes, and runtimes let them. So each use of a name gets a symbol of its own.
using UsesOfSizeNames = absl::flat_hash_map<std::string, size_t>;
Type TypeFromOnnx(const TypeProto& proto, UsesOfSizeNames& uses);
void DimToOnnx(const Dim& dim, TensorShapeProto::Dimension& proto);
void TypeToOnnx(const Type& type, TypeProto& proto);

StatusOr<Tensor> TensorFromOnnx(const TensorProto& proto, const Envelope& envelope);
Status TensorToOnnx(const Tensor& tensor, TensorProto& proto, Envelope& envelope);

// Neither takes graphs. What the IR has no form for becomes opaque.
StatusOr<AttributeValue> AttributeFromOnnx(const AttributeProto& proto, const Envelope& envelope);
Status AttributeToOnnx(const AttributeValue& value, AttributeProto& proto, Envelope& envelope);

}  // namespace graphkiln::onnx
