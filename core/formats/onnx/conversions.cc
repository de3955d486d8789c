#include "core/formats/onnx/conversions.h"

#include <algorithm>

#include <absl/strings/ascii.h>

#include "core/base/text.h"
#include "core/ir/namesakes.h"

namespace graphkiln::onnx {
namespace {

// Byte 0x80 + n is U+F780 + n.
bool StartsWithStandInChar(std::string_view text) {
  return text.starts_with("\xEF\x9E") || text.starts_with("\xEF\x9F");
}

// Exporters write "?", "-1" or "None" for any size at all, so those name nothing that could be fixed or
// bounded.
bool IsSizeName(std::string_view dim_param) {
  const std::string lower = absl::AsciiStrToLower(std::string(dim_param));
  return std::ranges::any_of(lower,
                             [](char c) { return absl::ascii_isalpha(c) || !absl::ascii_isascii(c); }) &&
         lower != "none" && lower != "unk" && lower != "unknown" && lower != "dynamic";
}

// The low `width` bytes of each number.
template <typename Numbers>
Bytes LowBytes(const Numbers& numbers, size_t width) {
  std::string bytes;
  bytes.reserve(numbers.size() * width);
  for (const auto& number : numbers) bytes.append(reinterpret_cast<const char*>(&number), width);
  return Bytes(std::move(bytes));
}

// The low six bits of each number, as one stream from the lowest bit on.
Bytes LowSixBits(const google::protobuf::RepeatedField<int32_t>& numbers) {
  std::string bytes;
  unsigned pending = 0;
  int pending_bits = 0;
  for (const int32_t number : numbers) {
    pending |= (number & 0x3FU) << pending_bits;
    for (pending_bits += 6; pending_bits >= 8; pending_bits -= 8, pending >>= 8U)
      bytes += static_cast<char>(pending);
  }
  if (pending_bits > 0) bytes += static_cast<char>(pending);
  return Bytes(std::move(bytes));
}

// Without raw_data, the element type decides which field holds the elements.
Bytes TypedData(const TensorProto& proto, DType dtype) {
  using enum DType;
  const size_t bits = BitWidth(dtype);
  if (dtype == kString)
    return PackStrings(std::vector<std::string_view>(proto.string_data().begin(), proto.string_data().end()));
  if (dtype == kF32 || dtype == kC64) return LowBytes(proto.float_data(), sizeof(float));
  if (dtype == kF64 || dtype == kC128) return LowBytes(proto.double_data(), sizeof(double));
  if (dtype == kI64) return LowBytes(proto.int64_data(), sizeof(int64_t));
  if (dtype == kU32 || dtype == kU64) return LowBytes(proto.uint64_data(), bits / 8);
  if (bits == 6) return LowSixBits(proto.int32_data());
  return LowBytes(proto.int32_data(), (bits + 7) / 8);  // Types of 2 and 4 bits come packed, a byte in each.
}

}  // namespace

std::string NameFromOnnx(std::string_view bytes) {
  if (std::ranges::all_of(bytes, [](char c) { return absl::ascii_isascii(c); })) return std::string(bytes);
  std::string name;
  while (!bytes.empty()) {
    const size_t length = StartsWithStandInChar(bytes) ? 0 : Utf8CharLength(bytes);
    const auto byte = static_cast<uint8_t>(bytes[0]);
    if (length == 0) name += {'\xEF', byte < 0xC0 ? '\x9E' : '\x9F', static_cast<char>(byte & 0xBFU)};
    name += bytes.substr(0, length);
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
  return name;
}

std::string NameToOnnx(std::string_view name) {
  if (name.find('\xEF') == std::string_view::npos) return std::string(name);
  std::string bytes;
  while (!name.empty()) {
    const bool stand_in = name.size() >= 3 && StartsWithStandInChar(name);
    bytes += stand_in ? static_cast<char>(name[2] + (name[1] == '\x9F' ? 0x40 : 0)) : name[0];
    name.remove_prefix(stand_in ? 3 : 1);
  }
  return bytes;
}

std::string DomainFromOnnx(std::string_view domain) {
  return domain == "ai.onnx" ? std::string(kOnnxDomain) : NameFromOnnx(domain);
}

std::string_view ScopeOf(const NodeProto& node) {
  for (const StringStringEntryProto& entry : node.metadata_props()) {
    if (entry.key() != "pkg.torch.onnx.name_scopes") continue;
    // "['', 'encoder', 'encoder.layer.3', 'view_15']": the modules, and last the traced node.
    constexpr std::string_view kBetween = "', '";
    const std::string_view list = entry.value();
    const size_t end = list.rfind(kBetween);
    if (end == std::string_view::npos) break;
    const std::string_view modules = list.substr(0, end);
    return modules.substr(modules.rfind('\'') + 1);
  }
  const std::string_view name = node.name();
  const size_t last_slash = name.rfind('/');
  return last_slash == std::string_view::npos ? std::string_view() : name.substr(0, last_slash);
}

Type TypeFromOnnx(const TypeProto& proto, UsesOfSizeNames& uses) {
  const TypeProto::Tensor& tensor = proto.tensor_type();
  Type type = {DTypeFromOnnx(tensor.elem_type())};
  if (!tensor.has_shape()) return type;
  Dims& shape = type.shape.emplace();
  for (const TensorShapeProto::Dimension& dim : tensor.shape().dim()) {
    if (IsSizeName(dim.dim_param())) {
      const Namesake own{NameFromOnnx(dim.dim_param()), {std::to_string(++uses[dim.dim_param()])}};
      shape.push_back(Dim::Symbol(own.symbol()));
    } else {
      shape.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : Dim());
    }
  }
  return type;
}

void DimToOnnx(const Dim& dim, TensorShapeProto::Dimension& proto) {
  proto.clear_dim_value();
  proto.clear_dim_param();
  if (dim.constant()) {
    proto.set_dim_value(*dim.constant());
  } else if (const std::optional<std::string> name = dim.AsDeclared().symbol()) {
    if (name != kZeroOrOne) proto.set_dim_param(NameToOnnx(*name));
  } else if (dim.known()) {
    proto.set_dim_param(dim.ToString());
  }
}

void TypeToOnnx(const Type& type, TypeProto& proto) {
  proto.mutable_tensor_type()->set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape) return;
  TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
  for (const Dim& dim : *type.shape) DimToOnnx(dim, *shape.add_dim());
}

StatusOr<Tensor> TensorFromOnnx(const TensorProto& proto, const Envelope& envelope) {
  Tensor tensor{DTypeFromOnnx(proto.data_type()), {proto.dims().begin(), proto.dims().end()}};
  tensor.bytes = proto.has_raw_data() ? envelope.payloads[Envelope::PayloadIndex(proto.raw_data())].bytes
                                      : TypedData(proto, tensor.dtype);
  if (const auto fault = FindFault(tensor)) return Invalid("{}", *fault);
  return tensor;
}

Status TensorToOnnx(const Tensor& tensor, TensorProto& proto, Envelope& envelope) {
  if (tensor.weight) return Invalid("it is only a reference here; compile the model that holds it");
  proto.mutable_dims()->Add(tensor.shape.begin(), tensor.shape.end());
  proto.set_data_type(static_cast<int>(tensor.dtype));
  if (tensor.dtype == DType::kString) {
    const std::vector<std::string_view> strings = *UnpackStrings(tensor.bytes);
    for (const std::string_view string : strings) proto.add_string_data(string.data(), string.size());
  } else {
    proto.set_raw_data(envelope.AddPayload({tensor.bytes}));
  }
  return OkStatus();
}

StatusOr<AttributeValue> AttributeFromOnnx(const AttributeProto& proto, const Envelope& envelope) {
  switch (proto.type()) {
    case AttributeProto::UNDEFINED: return Invalid("it has no type");
    case AttributeProto::INT: return proto.i();
    case AttributeProto::FLOAT: return double{proto.f()};
    case AttributeProto::STRING: return proto.s();
    case AttributeProto::INTS: return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    case AttributeProto::FLOATS: return std::vector<double>(proto.floats().begin(), proto.floats().end());
    case AttributeProto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    case AttributeProto::TENSOR: return TensorFromOnnx(proto.t(), envelope);
    default: return OpaqueAttribute();
  }
}

Status AttributeToOnnx(const AttributeValue& value, AttributeProto& proto, Envelope& envelope) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    proto.set_type(AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    proto.set_type(AttributeProto::FLOAT);
    proto.set_f(static_cast<float>(*real));
  } else if (const auto* string = std::get_if<std::string>(&value)) {
    proto.set_type(AttributeProto::STRING);
    proto.set_s(*string);
  } else if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
    proto.set_type(AttributeProto::INTS);
    proto.mutable_ints()->Assign(integers->begin(), integers->end());
  } else if (const auto* reals = std::get_if<std::vector<double>>(&value)) {
    proto.set_type(AttributeProto::FLOATS);
    proto.mutable_floats()->Assign(reals->begin(), reals->end());
  } else if (const auto* strings = std::get_if<std::vector<std::string>>(&value)) {
    proto.set_type(AttributeProto::STRINGS);
    proto.mutable_strings()->Assign(strings->begin(), strings->end());
  } else if (const auto* tensor = std::get_if<Tensor>(&value)) {
    proto.set_type(AttributeProto::TENSOR);
    proto.clear_t();
    return TensorToOnnx(*tensor, *proto.mutable_t(), envelope);
  } else {
    return Invalid("its value is not here; compile the model that holds it");
  }
  return OkStatus();
}

}  // namespace graphkiln::onnx
