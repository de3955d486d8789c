#include <limits>

#include "core/base/text.h"
#include "core/formats/migration.h"
#include "core/formats/text.h"
#include "core/formats/text/arguments.h"
#include "core/formats/text/literals.h"

namespace graphkiln {
namespace {

using text::FormatName;

enum class Detail : uint8_t { kWhole, kOneLine };

class Printer {
 public:
  Printer(const Graph& graph, Detail detail) : graph_(graph), detail_(detail) {}

  std::string Take() { return std::move(out_); }

  void PrintGraph() {
    out_ += fmt::format("version {}\n", FormatVersionFor(graph_));
    for (const auto& [domain, version] : graph_.opsets()) {
      out_ += fmt::format("opset {}{}\n", domain.empty() ? "" : Quote(domain) + ' ', version);
    }
    PrintRegion(kMainRegion);
    out_ += '\n';
  }

  void PrintNode(NodeId id) {
    const Node& node = graph_.node(id);
    const Op& op = graph_.op(id);
    if (node.stage == Stage::kLoad) out_ += "load ";
    Join(node.outputs, [&](ValueId output) { PrintDefinition(output); });
    if (!node.outputs.empty()) out_ += " = ";
    if (!op.domain.empty()) out_ += FormatName(op.domain) + "::";
    out_ += FormatName(op.name) + '(';
    Join(node.inputs, [&](ValueId input) { PrintName(input); });
    out_ += ')';
    if (!node.attributes.empty()) {
      out_ += " <";
      Join(node.attributes, [&](const Attribute& attribute) { PrintAttribute(attribute); });
      out_ += '>';
    }
    PrintNotes(node);
  }

 private:
  static constexpr size_t kMaxBytesOnOneLine = 256;

  template <typename Items, typename PrintItem>
  void Join(const Items& items, PrintItem print) {
    std::string_view separator;
    for (const auto& item : items) {
      out_ += std::exchange(separator, ", ");
      print(item);
    }
  }

  void NewLine() { out_.append(1, '\n').append(2 * depth_, ' '); }
  size_t limit() const {
    return detail_ == Detail::kWhole ? std::numeric_limits<size_t>::max() : kMaxBytesOnOneLine;
  }

  void PrintName(ValueId value) { out_ += value ? FormatName(graph_.name(value)) : "_"; }

  void PrintDefinition(ValueId value) {
    PrintName(value);
    if (value && graph_.type(value) != Type()) out_ += ": " + ToString(graph_.type(value));
  }

  void PrintRegion(RegionId id) {
    const Region& region = graph_.region(id);
    out_ += FormatName(graph_.text(region.name)) + '(';
    Join(region.params, [&](ValueId param) { PrintDefinition(param); });
    out_ += region.results.empty() ? ") -> ()" : ") -> ";
    Join(region.results, [&](ValueId result) { PrintName(result); });
    if (detail_ == Detail::kOneLine) {
      out_ += " {...}";
      return;
    }
    out_ += " {";
    ++depth_;
    for (const ValueId constant : region.constants) {
      NewLine();
      out_ += fmt::format("const {} = {}", FormatName(graph_.name(constant)),
                          text::FormatTensor(*graph_.constant(constant), limit()));
    }
    for (const NodeId node : region.nodes) {
      NewLine();
      PrintNode(node);
    }
    --depth_;
    NewLine();
    out_ += '}';
  }

  void PrintValue(int64_t integer) { out_ += std::to_string(integer); }
  void PrintValue(double real) { out_ += text::FormatReal(real); }
  void PrintValue(const std::string& string) { out_ += Quote(Shorten(string, limit())); }
  void PrintValue(const Tensor& tensor) { out_ += text::FormatTensor(tensor, limit()); }
  void PrintValue(const OpaqueAttribute& opaque) { out_ += fmt::format("opaque({})", opaque.id); }
  void PrintValue(const Argument& argument) { out_ += Shorten(text::FormatArgument(argument), limit()); }
  void PrintValue(RegionId region) {
    out_ += "region ";
    PrintRegion(region);
  }

  template <typename T>
  void PrintValue(const std::vector<T>& items) {
    if (std::is_same_v<T, RegionId> && items.size() == 1) return PrintValue(items[0]);
    if (items.empty() && std::is_same_v<T, double>) out_ += "floats";
    if (items.empty() && std::is_same_v<T, std::string>) out_ += "strings";
    out_ += '[';
    if (items.size() > limit() / sizeof(int64_t)) {
      out_ += "...";
    } else {
      Join(items, [&](const T& item) { PrintValue(item); });
    }
    out_ += ']';
  }

  void PrintAttribute(const Attribute& attribute) {
    out_ += FormatName(attribute.name) + '=';
    std::visit([&](const auto& value) { PrintValue(value); }, attribute.value);
  }

  void PrintNotes(const Node& node) {
    if (node.stated_traits != 0) {
      std::vector<std::string_view> names;
      for (const auto& [trait, name] : kTraitNames) {
        if (Has(node.stated_traits, trait)) names.push_back(name);
      }
      out_ += " @traits(";
      Join(names, [&](std::string_view name) { out_ += name; });
      out_ += ')';
    }
    if (node.name) out_ += fmt::format(" @name({})", FormatName(graph_.text(node.name)));
    if (node.scope) out_ += fmt::format(" @scope({})", FormatName(graph_.text(node.scope)));
    if (node.source) out_ += fmt::format(" @source({})", FormatName(graph_.text(node.source)));
    if (node.origin != 0 && detail_ == Detail::kWhole) out_ += fmt::format(" @origin({})", node.origin);
  }

  const Graph& graph_;
  Detail detail_;
  size_t depth_ = 0;
  std::string out_;
};

}  // namespace

std::string PrintText(const Graph& graph) {
  Printer printer(graph, Detail::kWhole);
  printer.PrintGraph();
  return printer.Take();
}

std::string PrintNode(const Graph& graph, NodeId node) {
  Printer printer(graph, Detail::kOneLine);
  printer.PrintNode(node);
  return printer.Take();
}

}  // namespace graphkiln
