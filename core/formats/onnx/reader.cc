#include <absl/strings/ascii.h>

#include "core/base/text.h"
#include "core/formats/onnx.h"
#include "core/formats/onnx/envelope.h"
#include "core/formats/onnx/external_data.h"
#include "core/formats/onnx/functions.h"
#include "core/formats/onnx/splice.h"

namespace graphkiln {
namespace {

using onnx::Envelope;
using onnx::TensorProto;

// What people have in place of a model, when a download or an export went wrong.
Status RefuseOtherFormats(std::string_view content) {
  constexpr size_t kSniffedBytes = 256;
  if (content.empty()) return Invalid("the file is empty");
  std::string head(content.substr(0, kSniffedBytes));
  if (head.starts_with("\xEF\xBB\xBF")) head.erase(0, 3);
  head = absl::AsciiStrToLower(absl::StripLeadingAsciiWhitespace(head));
  if (head.starts_with("version https://git-lfs"))
    return Invalid("this is a Git LFS pointer, not the model; fetch it with `git lfs pull`");
  if (head.starts_with('<'))
    return Invalid("this is an HTML page or other markup, not a model; download the raw file");
  if (head.starts_with("pk\x03\x04"))
    return Invalid("this is a ZIP archive, such as a PyTorch checkpoint, not an ONNX model");
  if (head.starts_with("\x1f\x8b")) return Invalid("this is a gzip archive; unpack it first");
  const auto is_text = [](char c) { return !absl::ascii_iscntrl(c) || absl::ascii_isspace(c); };
  if (std::ranges::all_of(head, is_text))
    return Invalid("this is text, not an ONNX model; a graph in the text form needs the extension .ir");
  return OkStatus();
}

// Appends the tensor with an index in place of its bytes.
Status TakePayload(std::string_view tensor, const Bytes& content, onnx::ExternalFiles& files,
                   Envelope& envelope, onnx::Spliced& out) {
  const size_t start = out.bytes().size();
  std::optional<onnx::Payload> payload;
  bool has_location = false;
  while (!tensor.empty()) {
    GK_ASSIGN_OR_RETURN(const Field field, TakeField(tensor));
    has_location |= field.number == TensorProto::kDataLocationFieldNumber;
    if (field.number == TensorProto::kRawDataFieldNumber && field.has_length) {
      payload = {content.Slice(field.content)};
    } else {
      out.Append(field.whole);
    }
  }
  if (TensorProto rest; has_location && Parse(std::string_view(out.bytes()).substr(start), rest) &&
                        rest.data_location() == TensorProto::EXTERNAL) {
    GK_ASSIGN_OR_RETURN(Bytes bytes, At("the tensor " + Cite(rest.name()), files.Find(rest)));
    payload = {.bytes = std::move(bytes), .external = true};
  }
  if (payload) {
    payload->bytes.ReleasePages();  // Looking at one byte maps the pages around it.
    out.AppendField(TensorProto::kRawDataFieldNumber, envelope.AddPayload(*std::move(payload)));
  }
  return OkStatus();
}

Status Split(const Bytes& content, Envelope& envelope) {
  onnx::ExternalFiles files(envelope.path);
  const auto take = [&](std::string_view tensor, onnx::Spliced& out) {
    return TakePayload(tensor, content, files, envelope, out);
  };
  GK_ASSIGN_OR_RETURN(const onnx::Spliced skeleton, onnx::RewriteTensors(content.view(), take));
  content.ReleasePages();
  envelope.external_files = files.paths();
  if (!Parse(skeleton.bytes(), envelope.model))
    return Invalid("the file is damaged, or is not an ONNX model");
  if (!envelope.model.has_graph())
    return Invalid("the file has no graph: it is cut short, or is not an ONNX model");
  if (envelope.model.opset_import().empty() && envelope.model.ir_version() >= 3) {
    return Invalid("the model names no opset: the file may be cut short");
  }
  return OkStatus();
}

// Gives how many inputs still have one.
uint32_t SettleDefaults(onnx::ModelProto& model, DefaultInputs defaults) {
  if (model.ir_version() < onnx::kIrWithSeparateInitializers) return 0;
  onnx::GraphProto& graph = *model.mutable_graph();
  absl::flat_hash_map<std::string_view, bool> has_default;
  for (const onnx::ValueInfoProto& input : graph.input()) has_default[input.name()] = false;
  uint32_t count = 0;
  for (const TensorProto& initializer : graph.initializer()) {
    const auto input = has_default.find(initializer.name());
    if (input != has_default.end() && !std::exchange(input->second, true)) ++count;
  }
  if (defaults == DefaultInputs::kKeep) return count;
  onnx::KeepIf(*graph.mutable_input(),
               [&](const onnx::ValueInfoProto& input) { return !has_default[input.name()]; });
  return 0;
}

}  // namespace

Status CheckGraphStandsAlone(const OnnxEnvelope& envelope) {
  if (envelope->needed_to_run.empty()) return OkStatus();
  return Invalid("only an .onnx file can hold the model's {}", envelope->needed_to_run);
}

StatusOr<OnnxModel> ReadOnnx(const Bytes& content, const std::filesystem::path& path,
                             const OpRegistry& registry, LocalFunctions functions, DefaultInputs defaults) {
  GK_RETURN_IF_ERROR(RefuseOtherFormats(content.view()));
  auto envelope = std::make_shared<Envelope>();
  envelope->path = path;
  GK_RETURN_IF_ERROR(Split(content, *envelope));
  GK_ASSIGN_OR_RETURN(const uint32_t calls,
                      functions == LocalFunctions::kInline ? onnx::InlineFunctions(envelope->model) : 0);
  const uint32_t weights_as_inputs = SettleDefaults(envelope->model, defaults);
  GK_ASSIGN_OR_RETURN(Graph graph, onnx::Import(*envelope, registry));
  return OnnxModel{std::move(graph), std::move(envelope), calls, weights_as_inputs};
}

}  // namespace graphkiln
