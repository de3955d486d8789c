#include <algorithm>
#include <optional>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/formats/onnx.h"
#include "core/formats/onnx/commit.h"
#include "core/formats/onnx/compute_ahead.h"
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

class Joiner {
 public:
  Joiner(const Graph& graph, onnx::Envelope& envelope, const fs::path& path, const Progress& progress)
      : graph_(graph),
        envelope_(envelope),
        path_(path),
        data_path_(ExternalDataPath(path)),
        progress_(progress) {}

  Status Write(size_t first_new_payload) {
    GK_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path_));
    GK_ASSIGN_OR_RETURN(const std::string skeleton, Serialize(std::exchange(envelope_.model, {})));
    GK_ASSIGN_OR_RETURN(std::vector<const Payload*> written_payloads, PayloadsIn(skeleton));
    size_t inner_bytes = skeleton.size();
    for (const Payload* payload : written_payloads) {
      total_bytes_ += SizeOf(*payload);
      inner_bytes += payload->external ? 0 : SizeOf(*payload);
    }
    if (const bool too_large = inner_bytes > kMaxMessageBytes;
        too_large || !envelope_.external_files.empty()) {
      for (Payload& payload : std::span(envelope_.payloads).subspan(too_large ? 0 : first_new_payload)) {
        payload.external |= !payload.may_be_setting && SizeOf(payload) >= kSmallestExternalBytes;
      }
    }
    StartComputing(std::move(written_payloads));
    const auto join = [&](std::string_view tensor, onnx::Spliced& out) { return JoinTensor(tensor, out); };
    GK_ASSIGN_OR_RETURN(const onnx::Spliced model, onnx::RewriteTensors(skeleton, join));

    GK_RETURN_IF_ERROR(
        model.WriteTo(file, [&](size_t tag) { return AppendPayload(envelope_.payloads[tag], file); }));
    if (ReplacesModel(path_, envelope_.path)) envelope_.external_files.clear();
    return onnx::CommitModel(path_, std::move(file), std::move(data_file_), envelope_.external_files);
  }

 private:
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

  // The envelope also has those that folding has replaced.
  StatusOr<std::vector<const Payload*>> PayloadsIn(std::string_view skeleton) const {
    std::vector<const Payload*> payloads;
    const auto note = [&](std::string_view tensor, onnx::Spliced& /*out*/) {
      if (const std::optional<size_t> index = PayloadOf(tensor))
        payloads.push_back(&envelope_.payloads[*index]);
      return OkStatus();
    };
    GK_RETURN_IF_ERROR(onnx::RewriteTensors(skeleton, note).status());
    return payloads;
  }

  // In the order of writing: the data file is filled before the model is.
  void StartComputing(std::vector<const Payload*> payloads) {
    std::ranges::stable_partition(payloads, &Payload::external);
    std::vector<ValueId> values;
    for (const Payload* payload : payloads) {
      if (payload->computed) values.push_back(payload->computed);
    }
    computed_.emplace(graph_, std::move(values));
  }

  Status JoinTensor(std::string_view tensor, onnx::Spliced& out) {
    const std::optional<size_t> index = PayloadOf(tensor);
    if (index && envelope_.payloads[*index].external)
      return JoinExternal(tensor, envelope_.payloads[*index], out);
    while (!tensor.empty()) {
      const Field field = *TakeField(tensor);
      if (field.number == TensorProto::kRawDataFieldNumber && field.has_length) {
        out.AppendHole(field.number, *index, SizeOf(envelope_.payloads[*index]));
      } else {
        out.Append(field.whole);
      }
    }
    return OkStatus();
  }

  Status JoinExternal(std::string_view serialised, const Payload& payload, onnx::Spliced& out) {
    if (!data_file_) GK_RETURN_IF_ERROR(AtFile(data_path_, CreateDataFile()));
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

  Status CreateDataFile() {
    GK_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(data_path_));
    data_file_.emplace(std::move(file));
    return OkStatus();
  }

  Status AppendPayload(const Payload& payload, AtomicFile& file) {
    constexpr size_t kBytesPerNotice = size_t{32} << 20U;
    GK_ASSIGN_OR_RETURN(const Tensor tensor,
                        payload.computed ? computed_->Next() : Tensor{.bytes = payload.bytes});
    for (size_t start = 0; start < tensor.bytes.size(); start += kBytesPerNotice) {
      const Bytes part = tensor.bytes.Slice(tensor.bytes.view().substr(start, kBytesPerNotice));
      GK_RETURN_IF_ERROR(file.Append(part));
      if (progress_) progress_(written_bytes_ += part.size(), total_bytes_);
    }
    return OkStatus();
  }

  const Graph& graph_;
  onnx::Envelope& envelope_;
  fs::path path_;
  fs::path data_path_;
  const Progress& progress_;
  size_t written_bytes_ = 0;
  size_t total_bytes_ = 0;
  std::optional<onnx::ComputeAhead> computed_;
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

Status WriteOnnx(const Graph& graph, OnnxEnvelope envelope, const fs::path& path, const Progress& progress) {
  if (!envelope) envelope = std::make_shared<onnx::Envelope>();
  const size_t first_new_payload = envelope->payloads.size();
  GK_RETURN_IF_ERROR(onnx::Export(graph, *envelope));
  return Joiner(graph, *envelope, path, progress).Write(first_new_payload);
}

}  // namespace graphkiln
