#include "core/formats/migration.h"

#include <absl/strings/escaping.h>
#include <re2/re2.h>

#include "core/formats/text/literals.h"
#include "core/ir/pytorch.h"

namespace graphkiln {
namespace {

std::optional<Argument> FromTorchName(const std::string& name) {
  using Constant = Argument::Constant;
  static const std::map<std::string_view, std::string> kDTypes = {
      {"float16", "f16"},       {"bfloat16", "bf16"}, {"float32", "f32"},     {"float64", "f64"},
      {"int8", "i8"},           {"int16", "i16"},     {"int32", "i32"},       {"int64", "i64"},
      {"uint8", "u8"},          {"uint16", "u16"},    {"uint32", "u32"},      {"uint64", "u64"},
      {"bool", "bool"},         {"complex64", "c64"}, {"complex128", "c128"}, {"float8_e4m3fn", "f8e4m3fn"},
      {"float8_e5m2", "f8e5m2"}};
  if (const auto dtype = kDTypes.find(name); dtype != kDTypes.end())
    return Argument{Constant{Constant::Kind::kDType, dtype->second}};
  if (name == "strided" || name == "jagged" || name.starts_with("sparse_"))
    return Argument{Constant{Constant::Kind::kLayout, name}};
  if (name.ends_with("_format") || name.starts_with("channels_last"))
    return Argument{Constant{Constant::Kind::kMemoryFormat, name}};
  return std::nullopt;
}

std::optional<Argument> FromWord(const std::string& word) {
  static const RE2 kTorchName(R"(torch\.([a-z][a-z0-9_]{0,31}))");
  static const RE2 kDevice("([a-z]{1,32})#([0-9]{1,4})");
  if (word == "None") return Argument();
  if (word == "%") return Argument{Argument::Input()};
  if (word == "True" || word == "False") return Argument{word == "True"};
  std::string name;
  if (RE2::FullMatch(word, kTorchName, &name)) return FromTorchName(name);
  if (std::string tag; RE2::FullMatch(word, kDevice, &name, &tag))
    return Argument{
        Argument::Constant{Argument::Constant::Kind::kDevice, name == "cpu" ? name : name + ':' + tag}};
  text::Scanner in(word);
  const StatusOr<text::Number> number = text::ReadNumber(in);
  if (!number.ok() || !in.AtEnd()) return std::nullopt;
  return std::visit([](auto content) { return Argument{content}; }, *number);
}

std::optional<Argument> TakeRepr(re2::StringPiece& rest, int depth) {
  static const RE2 kOpen(R"(\[)");
  static const RE2 kClose(R"(\])");
  static const RE2 kComma(", ");
  static const RE2 kString(R"re('((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)")re");
  static const RE2 kWord(R"(([^,\[\]]+))");
  std::string text;
  if (std::string in_double_quotes; RE2::Consume(&rest, kString, &text, &in_double_quotes))
    return absl::CUnescape(text + in_double_quotes, &text) ? std::optional(Argument{text}) : std::nullopt;
  if (RE2::Consume(&rest, kWord, &text)) return FromWord(text);
  if (depth == kMaxArgumentDepth || !RE2::Consume(&rest, kOpen)) return std::nullopt;
  Argument::List items;
  while (!RE2::Consume(&rest, kClose)) {
    if (!items.empty() && !RE2::Consume(&rest, kComma)) return std::nullopt;
    std::optional<Argument> item = TakeRepr(rest, depth + 1);
    if (!item) return std::nullopt;
    items.push_back(*std::move(item));
  }
  return Argument{std::move(items)};
}

// A text that is no known repr, such as that of a complex number, stays a text. Only the job could make that
// call.
void MigrateNode(Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  bool is_data = true;
  for (size_t i = 0; i < node.attributes.size(); ++i) {
    const auto* repr = std::get_if<std::string>(&node.attributes[i].value);
    if (repr == nullptr || node.attributes[i].name.starts_with(kNotePrefix)) continue;
    re2::StringPiece rest(*repr);
    if (std::optional<Argument> argument = TakeRepr(rest, 0); argument && rest.empty()) {
      graph.SetAttribute(id, i, AsAttribute(*std::move(argument)));
    } else {
      is_data = false;
    }
  }
  if (!is_data && node.origin != 0) graph.SetAttribute(id, kFunctionAttribute, OpaqueAttribute());
  if (Has(graph.traits(id), kStartsBackward)) {
    // It reads each result of the forward pass.
    const std::vector<ValueId>& results = graph.region(kMainRegion).results;
    const int64_t count = std::ranges::mismatch(results, node.inputs).in1 - results.begin();
    graph.SetAttribute(id, kForwardResultsAttribute, IntOr(node.attributes, kForwardResultsAttribute, count));
  } else if (node.outputs.size() == 1 && node.outputs[0] && graph.name(node.outputs[0]).ends_with(".0")) {
    graph.SetAttribute(id, kUnpacksAttribute, int64_t{1});
  }
}

}  // namespace

void MigrateArguments(Graph& graph) {
  if (graph.opset(kAtenDomain) >= kTypedAtenOpset || !IsPyTorchGraph(graph)) return;
  graph.SetOpset(kAtenDomain, kTypedAtenOpset);
  for (const NodeId id : AllNodes(graph)) {
    // The backend gave each of its nodes an origin. In a graph made by hand, other domains mean what they
    // like.
    const std::string& domain = graph.op(id).domain;
    if (domain == kAtenDomain || Has(graph.traits(id), kStartsBackward) ||
        (domain != kOnnxDomain && domain != "graphkiln" && graph.node(id).origin != 0))
      MigrateNode(graph, id);
  }
}

int FormatVersionFor(const Graph& graph) {
  const auto is_typed = [](const Attribute& attribute) {
    return std::holds_alternative<Argument>(attribute.value);
  };
  bool is_newer = graph.opset(kAtenDomain) >= kTypedAtenOpset;
  for (const NodeId id : AllNodes(graph))
    is_newer |= std::ranges::any_of(graph.node(id).attributes, is_typed);
  for (const RegionId region : AllRegions(graph)) {
    for (const ValueId value : ValuesOf(graph, region)) is_newer |= !graph.type(value).device.empty();
  }
  return is_newer ? 2 : 1;
}

}  // namespace graphkiln
