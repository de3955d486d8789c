#include "core/formats/onnx/splice.h"

#include <array>
#include <optional>

#include "core/ir/verifier.h"
#include "graphkiln/onnx/model.pb.h"

namespace graphkiln::onnx {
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

enum class Kind : uint8_t { kModel, kGraph, kNode, kAttribute, kFunction, kTraining, kSparse, kTensor };

struct Path {
  Kind from;
  uint64_t field;
  Kind to;
};

// Every way from a model down to a tensor.
constexpr auto kPaths = std::to_array<Path>({
    {Kind::kNode, NodeProto::kAttributeFieldNumber, Kind::kAttribute},
    {Kind::kGraph, GraphProto::kNodeFieldNumber, Kind::kNode},
    {Kind::kGraph, GraphProto::kInitializerFieldNumber, Kind::kTensor},
    {Kind::kGraph, GraphProto::kSparseInitializerFieldNumber, Kind::kSparse},
    {Kind::kAttribute, AttributeProto::kTFieldNumber, Kind::kTensor},
    {Kind::kAttribute, AttributeProto::kTensorsFieldNumber, Kind::kTensor},
    {Kind::kAttribute, AttributeProto::kGFieldNumber, Kind::kGraph},
    {Kind::kAttribute, AttributeProto::kGraphsFieldNumber, Kind::kGraph},
    {Kind::kAttribute, AttributeProto::kSparseTensorFieldNumber, Kind::kSparse},
    {Kind::kAttribute, AttributeProto::kSparseTensorsFieldNumber, Kind::kSparse},
    {Kind::kSparse, SparseTensorProto::kValuesFieldNumber, Kind::kTensor},
    {Kind::kSparse, SparseTensorProto::kIndicesFieldNumber, Kind::kTensor},
    {Kind::kModel, ModelProto::kGraphFieldNumber, Kind::kGraph},
    {Kind::kModel, ModelProto::kFunctionsFieldNumber, Kind::kFunction},
    {Kind::kModel, ModelProto::kTrainingInfoFieldNumber, Kind::kTraining},
    {Kind::kFunction, FunctionProto::kNodeFieldNumber, Kind::kNode},
    {Kind::kFunction, FunctionProto::kAttributeProtoFieldNumber, Kind::kAttribute},
    {Kind::kTraining, TrainingInfoProto::kInitializationFieldNumber, Kind::kGraph},
    {Kind::kTraining, TrainingInfoProto::kAlgorithmFieldNumber, Kind::kGraph},
});

std::optional<Kind> Follow(Kind from, const Field& field) {
  for (const Path& path : kPaths) {
    if (path.from == from && path.field == field.number && field.has_length) return path.to;
  }
  return std::nullopt;
}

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

std::string FieldHeader(uint64_t number, size_t size) {
  std::string header;
  for (uint64_t varint : {number << kWireTypeBits | kLength, uint64_t{size}}) {
    for (; varint >= 0x80; varint >>= 7U) header += static_cast<char>(varint | 0x80U);
    header += static_cast<char>(varint);
  }
  return header;
}

Status Rewrite(Kind kind, std::string_view message, int graphs_around, TensorRewrite rewrite, Spliced& out) {
  if (kind == Kind::kTensor) return rewrite(message, out);
  if (kind == Kind::kGraph) GK_RETURN_IF_ERROR(VerifyDepth(graphs_around++));
  while (!message.empty()) {
    GK_ASSIGN_OR_RETURN(const Field field, TakeField(message));
    if (const std::optional<Kind> inner = Follow(kind, field)) {
      GK_RETURN_IF_ERROR(out.AppendMessage(
          field.number, [&] { return Rewrite(*inner, field.content, graphs_around, rewrite, out); }));
    } else {
      out.Append(field.whole);
    }
  }
  return OkStatus();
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

void Spliced::AppendField(uint64_t number, std::string_view content) {
  Append(FieldHeader(number, content.size()));
  Append(content);
}

void Spliced::AppendHole(uint64_t number, size_t tag, size_t size) {
  Append(FieldHeader(number, size));
  holes_.push_back({bytes_.size(), tag});
  hole_bytes_ += size;
}

Status Spliced::AppendMessage(uint64_t number, absl::FunctionRef<Status()> fill) {
  const size_t start = bytes_.size();
  const size_t size_before = filled_size();
  const size_t holes_before = holes_.size();
  GK_RETURN_IF_ERROR(fill());
  const std::string header = FieldHeader(number, filled_size() - size_before);
  bytes_.insert(start, header);
  for (size_t i = holes_before; i < holes_.size(); ++i) holes_[i].position += header.size();
  return OkStatus();
}

StatusOr<Spliced> RewriteTensors(std::string_view model, TensorRewrite rewrite) {
  Spliced out;
  GK_RETURN_IF_ERROR(Rewrite(Kind::kModel, model, 0, rewrite, out));
  return out;
}

}  // namespace graphkiln::onnx
