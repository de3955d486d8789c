#include <algorithm>

#include <absl/strings/ascii.h>

#include "core/base/text.h"
#include "core/formats/binder.h"
#include "core/formats/text.h"
#include "core/formats/text/arguments.h"
#include "core/formats/text/literals.h"
#include "core/formats/text/types.h"

namespace graphkiln {
namespace {

using text::Scanner;

class Parser {
 public:
  Parser(Scanner& in, Graph& graph, Binder& binder) : in_(in), graph_(graph), binder_(binder) {}

  Status ReadRegion(RegionId region) {
    GK_RETURN_IF_ERROR(binder_.OpenRegion());
    GK_ASSIGN_OR_RETURN(const std::string name, in_.Name());
    graph_.SetName(region, graph_.names().Intern(name));
    GK_RETURN_IF_ERROR(in_.Expect("("));
    GK_RETURN_IF_ERROR(in_.List(")", [&]() -> Status {
      GK_ASSIGN_OR_RETURN(const ValueId param, ReadDefinition());
      graph_.AddParam(region, param);
      return OkStatus();
    }));
    GK_ASSIGN_OR_RETURN(const std::vector<std::string> results, ReadResultNames());
    while (!in_.TryMark("}")) {
      if (in_.AtEnd()) return in_.Unexpected("\"}\"");
      GK_RETURN_IF_ERROR(in_.TryKeyword("const") ? ReadConstant(region) : ReadNode(region));
    }
    for (const std::string& result : results) graph_.AddResult(region, binder_.Use(result));
    binder_.CloseRegion();
    return OkStatus();
  }

 private:
  // Up to and including the opening brace.
  StatusOr<std::vector<std::string>> ReadResultNames() {
    GK_RETURN_IF_ERROR(in_.Expect("->"));
    const bool in_brackets = in_.TryMark("(");
    std::vector<std::string> names;
    GK_RETURN_IF_ERROR(in_.List(in_brackets ? ")" : "{", [&]() -> Status {
      GK_ASSIGN_OR_RETURN(names.emplace_back(), in_.Name());
      return names.back().empty() ? Invalid("an output has no name") : OkStatus();
    }));
    if (in_brackets) GK_RETURN_IF_ERROR(in_.Expect("{"));
    return names;
  }

  StatusOr<ValueId> ReadDefinition() {
    GK_ASSIGN_OR_RETURN(const std::string name, in_.Name());
    GK_ASSIGN_OR_RETURN(const ValueId value, binder_.Define(name));
    if (in_.TryMark(":")) {
      GK_ASSIGN_OR_RETURN(const Type type, text::ReadType(in_));
      graph_.SetType(value, type);
    }
    return value;
  }

  Status ReadConstant(RegionId region) {
    GK_ASSIGN_OR_RETURN(const std::string name, in_.Name());
    GK_ASSIGN_OR_RETURN(const ValueId value, binder_.Define(name));
    GK_RETURN_IF_ERROR(in_.Expect("="));
    GK_ASSIGN_OR_RETURN(Tensor tensor, text::ReadTensor(in_));
    graph_.AddConstant(region, value, std::move(tensor));
    return OkStatus();
  }

  Status ReadNode(RegionId region) {
    Node node;
    if (in_.TryKeyword("load")) node.stage = Stage::kLoad;
    GK_RETURN_IF_ERROR(ReadOutputs(node));
    GK_RETURN_IF_ERROR(ReadCall(region, node));
    if (in_.TryMark("<")) {
      GK_RETURN_IF_ERROR(in_.List(">", [&]() -> Status {
        Attribute& attribute = node.attributes.emplace_back();
        GK_ASSIGN_OR_RETURN(attribute.name, in_.Name());
        GK_RETURN_IF_ERROR(in_.Expect("="));
        return ReadValue(attribute.value);
      }));
    }
    while (in_.TryMark("@")) GK_RETURN_IF_ERROR(ReadNote(node));
    graph_.AddNode(region, std::move(node));
    return OkStatus();
  }

  Status ReadOutputs(Node& node) {
    if (Scanner ahead = in_; ahead.Name().ok() && (ahead.TryMark("(") || ahead.TryMark("::")))
      return OkStatus();
    return in_.List("=", [&]() -> Status {
      GK_ASSIGN_OR_RETURN(node.outputs.emplace_back(), in_.TryKeyword("_") ? ValueId() : ReadDefinition());
      return OkStatus();
    });
  }

  Status ReadCall(RegionId region, Node& node) {
    std::string domain;
    GK_ASSIGN_OR_RETURN(std::string op, in_.Name());
    if (in_.TryMark("::")) {
      domain = op;
      GK_ASSIGN_OR_RETURN(op, in_.Name());
    }
    node.op = graph_.InternOp(domain, op);
    GK_RETURN_IF_ERROR(in_.Expect("("));
    return in_.List(")", [&]() -> Status {
      GK_ASSIGN_OR_RETURN(node.inputs.emplace_back(), ReadInput(region));
      return OkStatus();
    });
  }

  // A name, or a constant that is written in its place.
  StatusOr<ValueId> ReadInput(RegionId region) {
    Tensor literal;
    if (in_.TryMark("[")) {
      std::vector<int64_t> numbers;
      GK_RETURN_IF_ERROR(in_.List("]", [&]() -> Status {
        GK_ASSIGN_OR_RETURN(numbers.emplace_back(), in_.Integer());
        return OkStatus();
      }));
      literal = Int64Vector(numbers);
    } else if (Scanner ahead = in_; !ahead.Word().empty() && ahead.TryMark("[")) {
      GK_ASSIGN_OR_RETURN(literal, text::ReadTensor(in_));
    } else {
      GK_ASSIGN_OR_RETURN(const std::string name, in_.TryKeyword("_") ? std::string() : in_.Name());
      return binder_.Use(name);
    }
    GK_ASSIGN_OR_RETURN(const ValueId value, binder_.Define(graph_.text(graph_.names().Fresh("literal"))));
    graph_.AddConstant(region, value, std::move(literal));
    return value;
  }

  Status ReadValue(AttributeValue& value) {
    Scanner ahead = in_;
    ahead.TryMark("[");
    if (ahead.TryKeyword("region")) return ReadRegions(value.emplace<std::vector<RegionId>>());
    if (in_.TryKeyword("opaque")) {
      GK_RETURN_IF_ERROR(in_.Expect("("));
      GK_ASSIGN_OR_RETURN(value.emplace<OpaqueAttribute>().id, text::ReadTag(in_));
      return in_.Expect(")");
    }
    if (const bool floats = in_.TryKeyword("floats"); floats || in_.TryKeyword("strings")) {
      value = floats ? AttributeValue(std::vector<double>()) : std::vector<std::string>();
      GK_RETURN_IF_ERROR(in_.Expect("["));
      return in_.Expect("]");
    }
    if (ParseDType(absl::AsciiStrToLower(std::string(in_.PeekWord())))) {
      GK_ASSIGN_OR_RETURN(value, text::ReadTensor(in_));
    } else {
      GK_ASSIGN_OR_RETURN(Argument argument, text::ReadArgument(in_));
      value = AsAttribute(std::move(argument));
    }
    return OkStatus();
  }

  // One, or a list.
  Status ReadRegions(std::vector<RegionId>& regions) {
    const auto read = [&] {
      return in_.TryKeyword("region") ? ReadRegion(regions.emplace_back(graph_.AddRegion()))
                                      : in_.Unexpected("a region");
    };
    return in_.TryMark("[") ? in_.List("]", read) : read();
  }

  Status ReadNote(Node& node) {
    if (in_.TryKeyword("traits")) {
      GK_RETURN_IF_ERROR(in_.Expect("("));
      return in_.List(")", [&] { return ReadTrait(node); });
    }
    if (in_.TryKeyword("name")) return ReadLabel(node.name);
    if (in_.TryKeyword("scope")) return ReadLabel(node.scope);
    if (in_.TryKeyword("source")) return ReadLabel(node.source);
    if (!in_.TryKeyword("origin")) return in_.Unexpected("name, scope, source, traits or origin");
    GK_RETURN_IF_ERROR(in_.Expect("("));
    GK_ASSIGN_OR_RETURN(node.origin, text::ReadTag(in_));
    return in_.Expect(")");
  }

  Status ReadLabel(Name& label) {
    GK_RETURN_IF_ERROR(in_.Expect("("));
    GK_ASSIGN_OR_RETURN(const std::string text, in_.Name());
    label = graph_.names().Intern(text);
    return in_.Expect(")");
  }

  Status ReadTrait(Node& node) {
    for (const auto& [trait, name] : kTraitNames) {
      if (in_.TryKeyword(name)) {
        node.stated_traits |= trait;
        return OkStatus();
      }
    }
    return in_.Unexpected("a trait such as pure, view or random");
  }

  Scanner& in_;
  Graph& graph_;
  Binder& binder_;
};

StatusOr<Opsets> ReadHeader(Scanner& in) {
  if (in.TryKeyword("version")) {
    GK_ASSIGN_OR_RETURN(const int64_t version, in.Integer());
    if (version < 1 || version > kTextVersion)
      return Invalid("this release reads up to version {} of the text form, not {}", kTextVersion, version);
  }
  Opsets opsets;
  while (in.TryKeyword("opset")) {
    GK_ASSIGN_OR_RETURN(const std::string domain, absl::ascii_isdigit(in.Peek()) ? std::string() : in.Name());
    GK_ASSIGN_OR_RETURN(opsets[domain], in.Integer());
  }
  return opsets;
}

}  // namespace

StatusOr<Graph> ParseText(std::string_view text, const OpRegistry& registry) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (text.substr(0, 4).find('\0') != std::string_view::npos)
    return Invalid("the text seems to be UTF-16; save it as UTF-8");

  Scanner in(text);
  StatusOr<Opsets> opsets = ReadHeader(in);
  if (!opsets.ok()) return At(in.Place(), opsets.status());
  Graph graph(registry, *std::move(opsets));
  Binder binder(graph);
  Status status = Parser(in, graph, binder).ReadRegion(kMainRegion);
  if (status.ok() && !in.AtEnd()) status = in.Unexpected("the end of the text");
  if (!status.ok()) return At(in.Place(), status);
  GK_RETURN_IF_ERROR(binder.Finish());
  return graph;
}

}  // namespace graphkiln
