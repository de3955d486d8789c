#include <algorithm>
#include <optional>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/formats/onnx.h"
#include "core/formats/onnx/commit.h"
#include "core/formats/onnx/compute_ahead.h"
#include "core/formats/onnx/conversions.h"
#include "core/formats/onnx/envelope.h"
#include "core/formats/onnx/external_data.h"
#include "core/formats/onnx/splice.h"

namespace graphkiln {
namespace {

namespace fs = std::filesystem;
using onnx::Payload;
using onnx::TensorProto;

constexpr size_t kSmallestExternalBytes = 1024;

// A page lets a runtime map a large tensor in place; a cache line is enough for a small one.
size_t AlignmentFor(size_t size) { return size >= (size_t{1} << 20U) ? 4096 : 64; }

std::vector<WrittenModel::Port> PortsOf(
    const google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& infos) {
  std::vector<WrittenModel::Port> ports;
  for (const onnx::ValueInfoProto& info : infos) {
    onnx::UsesOfSizeNames names;
    ports.push_back({onnx::NameFromOnnx(info.name()), AsDeclared(onnx::TypeFromOnnx(info.type(), names))});
  }
  return ports;
}

WrittenModel InterfaceOf(const onnx::GraphProto& graph) {
  absl::flat_hash_set<std::string_view> required;
  for (const onnx::ValueInfoProto& input : graph.input()) required.insert(input.name());
  for (const TensorProto& initializer : graph.initializer()) required.erase(initializer.name());
  WrittenModel written{PortsOf(graph.input()), PortsOf(graph.output())};
  std::erase_if(written.inputs,
                [&](const auto& port) { return !required.contains(onnx::NameToOnnx(port.name)); });
  return written;
}

// Only raw bytes can go to another file.
Status MakeInitializersRaw(onnx::Envelope& envelope) {
  for (TensorProto& initializer : *envelope.model.mutable_graph()->mutable_initializer()) {
    if (initializer.has_raw_data() || DTypeFromOnnx(initializer.data_type()) == DType::kString) continue;
    GK_ASSIGN_OR_RETURN(const Tensor tensor, onnx::TensorFromOnnx(initializer, envelope));
    if (tensor.bytes.size() < kSmallestExternalBytes) continue;
    initializer.clear_float_data();
    initializer.clear_int32_data();
    initializer.clear_int64_data();
    initializer.clear_double_data();
    initializer.clear_uint64_data();
    initializer.set_raw_data(envelope.AddPayload({tensor.bytes}));
  }
  return OkStatus();
}

class Joiner {
 public:
  Joiner(const Graph& graph, OnnxEnvelope envelope, const fs::path& path, const OnnxWriteOptions& options)
      : graph_(graph),
        envelope_(envelope ? std::move(envelope) : std::make_shared<onnx::Envelope>()),
        path_(path),
        data_path_(ExternalDataPath(path)),
        options_(options),
        first_new_payload_(envelope_->payloads.size()) {}

  // Nothing that it writes lasts without Commit.
  StatusOr<WrittenModel> Write() {
    GK_RETURN_IF_ERROR(onnx::Export(graph_, *envelope_, options_.states_all_shapes));
    if (options_.weights == WeightStorage::kExternal) GK_RETURN_IF_ERROR(MakeInitializersRaw(*envelope_));
    WrittenModel written = InterfaceOf(envelope_->model.graph());
    GK_RETURN_IF_ERROR(Create(path_, file_));
    GK_ASSIGN_OR_RETURN(const std::string skeleton, Serialize(std::exchange(envelope_->model, {})));
    GK_ASSIGN_OR_RETURN(const std::vector<Stored> tensors, TensorsIn(skeleton));
    PlaceTensors(tensors, skeleton.size());
    StartComputing(tensors);
    const auto join = [&](std::string_view tensor, onnx::Spliced& out) { return JoinTensor(tensor, out); };
    GK_ASSIGN_OR_RETURN(const onnx::Spliced model, onnx::RewriteTensors(skeleton, join));
    if (model.filled_size() > kMaxMessageBytes) return TooLarge(model.filled_size());
    GK_RETURN_IF_ERROR(
        model.WriteTo(*file_, [&](size_t tag) { return AppendPayload(envelope_->payloads[tag], *file_); }));
    written.bytes = file_->size() + (data_file_ ? data_file_->size() : 0);
    if (options_.approve) GK_RETURN_IF_ERROR(onnx::VisitDraft(path_, *file_, data_file_, options_.approve));
    return written;
  }

  Status Commit() {
    if (ReplacesModel(path_, envelope_->path)) envelope_->external_files.clear();
    return onnx::CommitModel(path_, *std::move(file_), std::move(data_file_), envelope_->external_files);
  }

 private:
  struct Stored {
    std::string_view tensor;
    size_t payload = 0;
  };

  Status Create(const fs::path& path, std::optional<AtomicFile>& file) const {
    GK_ASSIGN_OR_RETURN(AtomicFile created, AtomicFile::Create(path));
    if (options_.approve && created.partial_path().empty())
      return Invalid("--check needs a regular file, which it can hold back until the model has passed");
    file.emplace(std::move(created));
    return OkStatus();
  }

  Status TooLarge(size_t bytes) const {
    return Invalid("the model would take {} bytes, over protobuf's limit of 2 GB for one file{}", bytes,
                   options_.weights == WeightStorage::kExternal ? "" : "; use --weights external");
  }

  // Runtimes need shapes and axes in the model itself.
  static bool MayBeSetting(std::string_view serialised) {
    TensorProto tensor;
    return Parse(serialised, tensor) && DTypeFromOnnx(tensor.data_type()) == DType::kI64 &&
           tensor.dims_size() == 1;
  }

  void PlaceTensors(const std::vector<Stored>& tensors, size_t skeleton_bytes) {
    size_t inner_bytes = skeleton_bytes;
    for (const Stored& stored : tensors) {
      const Payload& payload = envelope_->payloads[stored.payload];
      total_bytes_ += SizeOf(payload);
      inner_bytes += payload.external ? 0 : SizeOf(payload);
    }
    if (options_.weights == WeightStorage::kInline) return;
    const bool moves_all = options_.weights == WeightStorage::kExternal || inner_bytes > kMaxMessageBytes;
    for (const Stored& stored : tensors) {
      Payload& payload = envelope_->payloads[stored.payload];
      const bool moves =
          moves_all || (!envelope_->external_files.empty() && stored.payload >= first_new_payload_);
      if (moves && SizeOf(payload) >= kSmallestExternalBytes && !MayBeSetting(stored.tensor))
        payload.external = true;
    }
  }

  bool GoesOutside(const Payload& payload) const {
    return payload.external && options_.weights != WeightStorage::kInline;
  }

  size_t SizeOf(const Payload& payload) const {
    return payload.computed ? *graph_.type(payload.computed).byte_size() : payload.bytes.size();
  }

  // The index of the tensor's payload, if it has one.
  static std::optional<size_t> PayloadOf(std::string_view tensor) {
    while (!tensor.empty()) {
      const Field field = *TakeField(tensor);
      if (field.number == TensorProto::kRawDataFieldNumber && field.has_length)
        return onnx::Envelope::PayloadIndex(field.content);
    }
    return std::nullopt;
  }

  // Those that have a payload. The envelope also has the payloads that folding has replaced.
  static StatusOr<std::vector<Stored>> TensorsIn(std::string_view skeleton) {
    std::vector<Stored> tensors;
    const auto note = [&](std::string_view tensor, onnx::Spliced& /*out*/) {
      if (const std::optional<size_t> index = PayloadOf(tensor)) tensors.push_back({tensor, *index});
      return OkStatus();
    };
    GK_RETURN_IF_ERROR(onnx::RewriteTensors(skeleton, note).status());
    return tensors;
  }

  // In the order of writing: the data file is filled before the model is.
  void StartComputing(const std::vector<Stored>& tensors) {
    std::vector<ValueId> values;
    for (const bool is_outside : {true, false}) {
      for (const Stored& stored : tensors) {
        const Payload& payload = envelope_->payloads[stored.payload];
        if (payload.computed && GoesOutside(payload) == is_outside) values.push_back(payload.computed);
      }
    }
    computed_.emplace(graph_, std::move(values));
  }

  Status JoinTensor(std::string_view tensor, onnx::Spliced& out) {
    const std::optional<size_t> index = PayloadOf(tensor);
    const Payload* payload = index ? &envelope_->payloads[*index] : nullptr;
    if (payload != nullptr && GoesOutside(*payload)) return JoinExternal(tensor, *payload, out);
    const bool comes_inside = payload != nullptr && payload->external;
    while (!tensor.empty()) {
      const Field field = *TakeField(tensor);
      if (field.number == TensorProto::kRawDataFieldNumber && field.has_length) {
        out.AppendHole(field.number, *index, SizeOf(envelope_->payloads[*index]));
      } else if (!comes_inside || (field.number != TensorProto::kExternalDataFieldNumber &&
                                   field.number != TensorProto::kDataLocationFieldNumber)) {
        out.Append(field.whole);
      }
    }
    return OkStatus();
  }

  Status JoinExternal(std::string_view serialised, const Payload& payload, onnx::Spliced& out) {
    if (!data_file_) GK_RETURN_IF_ERROR(AtFile(data_path_, Create(data_path_, data_file_)));
    const size_t size = SizeOf(payload);
    const size_t alignment = AlignmentFor(size);
    GK_RETURN_IF_ERROR(
        data_file_->Append(std::string((alignment - data_file_->size() % alignment) % alignment, '\0')));
    TensorProto tensor;
    if (!Parse(serialised, tensor)) return Internal("a tensor that was just serialised does not parse");
    tensor.clear_raw_data();
    onnx::SetExternalPlace(tensor, data_path_.filename(), data_file_->size(), size);
    out.Append(tensor.SerializeAsString());
    return AppendPayload(payload, *data_file_);
  }

  Status AppendPayload(const Payload& payload, AtomicFile& file) {
    constexpr size_t kBytesPerNotice = size_t{32} << 20U;
    GK_ASSIGN_OR_RETURN(const Tensor tensor,
                        payload.computed ? computed_->Next() : Tensor{.bytes = payload.bytes});
    for (size_t start = 0; start < tensor.bytes.size(); start += kBytesPerNotice) {
      const Bytes part = tensor.bytes.Slice(tensor.bytes.view().substr(start, kBytesPerNotice));
      GK_RETURN_IF_ERROR(file.Append(part));
      if (options_.progress) options_.progress(written_bytes_ += part.size(), total_bytes_);
    }
    return OkStatus();
  }

  const Graph& graph_;
  OnnxEnvelope envelope_;
  fs::path path_;
  fs::path data_path_;
  const OnnxWriteOptions& options_;
  const size_t first_new_payload_;
  size_t written_bytes_ = 0;
  size_t total_bytes_ = 0;
  std::optional<onnx::ComputeAhead> computed_;
  std::optional<AtomicFile> file_;
  std::optional<AtomicFile> data_file_;
};

}  // namespace

const std::vector<fs::path>& ExternalFilesOf(const OnnxEnvelope& envelope) {
  return envelope->external_files;
}

fs::path ExternalDataPath(fs::path model) { return model += ".data"; }

bool ReplacesModel(const fs::path& output, const fs::path& input) {
  std::error_code error;
  const auto entry = [&](const fs::path& path) {
    return fs::canonical(fs::absolute(path, error).parent_path(), error) / path.filename();
  };
  return entry(output) == entry(input) || entry(output) == fs::canonical(input, error);
}

StatusOr<WrittenModel> WriteOnnx(const Graph& graph, OnnxEnvelope envelope, const fs::path& path,
                                 const OnnxWriteOptions& options) {
  Joiner joiner(graph, std::move(envelope), path, options);
  GK_ASSIGN_OR_RETURN(WrittenModel written, joiner.Write());
  GK_RETURN_IF_ERROR(joiner.Commit());
  return written;
}

Status WithOnnxDraft(const Graph& graph, OnnxEnvelope envelope, const fs::path& path,
                     const DraftVisitor& visit) {
  return Joiner(graph, std::move(envelope), path, {.approve = visit}).Write().status();
}

}  // namespace graphkiln
