#include "core/formats/onnx/splice.h"

#include <array>
#include <optional>

#include "core/ir/verifier.h"
#include "graphkiln/onnx/model.pb.h"

namespace graphkiln::onnx {
namespace {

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

// Many nodes have none, and two searches cost less than a walk. A tag may be padded to several bytes.
bool MayHaveAttributes(std::string_view node) {
  constexpr unsigned kTag = unsigned{NodeProto::kAttributeFieldNumber} << 3U | 2U;
  return node.find(static_cast<char>(kTag)) != std::string_view::npos ||
         node.find(static_cast<char>(kTag | 0x80U)) != std::string_view::npos;
}

Status Rewrite(Kind kind, std::string_view message, int graphs_around, TensorRewrite rewrite, Spliced& out) {
  if (kind == Kind::kTensor) return rewrite(message, out);
  if (kind == Kind::kGraph) GK_RETURN_IF_ERROR(VerifyDepth(graphs_around++));
  while (!message.empty()) {
    GK_ASSIGN_OR_RETURN(const Field field, TakeField(message));
    const std::optional<Kind> inner = Follow(kind, field);
    if (inner && (inner != Kind::kNode || MayHaveAttributes(field.content))) {
      GK_RETURN_IF_ERROR(out.AppendMessage(
          field.number, [&] { return Rewrite(*inner, field.content, graphs_around, rewrite, out); }));
    } else {
      out.Append(field.whole);
    }
  }
  return OkStatus();
}

}  // namespace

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

Status Spliced::WriteTo(AtomicFile& file, absl::FunctionRef<Status(size_t tag)> fill) const {
  file.Reserve(filled_size());
  const std::string_view bytes = bytes_;
  size_t written = 0;
  for (const Hole& hole : holes_) {
    GK_RETURN_IF_ERROR(file.Append(bytes.substr(written, hole.position - written)));
    GK_RETURN_IF_ERROR(fill(hole.tag));
    written = hole.position;
  }
  return file.Append(bytes.substr(written));
}

StatusOr<Spliced> RewriteTensors(std::string_view model, TensorRewrite rewrite) {
  Spliced out;
  GK_RETURN_IF_ERROR(Rewrite(Kind::kModel, model, 0, rewrite, out));
  return out;
}

}  // namespace graphkiln::onnx
