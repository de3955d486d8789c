#include "core/formats/dot.h"

#include <absl/strings/str_replace.h>

#include "core/base/text.h"
#include "core/ir/order.h"

namespace graphkiln {
namespace {

// A quoted label. Graphviz gives meaning to backslashes and to HTML entities, so both are disarmed.
std::string Label(const std::vector<std::string>& lines) {
  constexpr size_t kMaxLineBytes = 120;
  std::string label;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    if (!label.empty()) label += "\\n";
    // Escape has dealt with quotes and backslashes, but Graphviz would drop the one in an octal escape.
    label += absl::StrReplaceAll(Escape(Shorten(line, kMaxLineBytes)),
                                 {{"\\\\", "\\\\"}, {"\\\"", "\\\""}, {"\\", "\\\\"}, {"&", "&amp;"}});
  }
  return '"' + label + '"';
}

class DotWriter {
 public:
  DotWriter(const Drawable& drawable, const NodeFilter* highlight)
      : drawable_(drawable), graph_(drawable.graph), highlight_(highlight) {
    for (size_t place = 0; place < drawable.order.size(); ++place) {
      places_[drawable.order[place]] = place;
      places_in_[graph_.node(drawable.order[place]).region].push_back(place);
    }
  }

  std::string Write() {
    out_ =
        "digraph {\n  fontname=Helvetica;\n  labelloc=t;\n"
        "  node [shape=box, style=\"rounded,filled\", fillcolor=white, fontname=Helvetica, fontsize=11];\n"
        "  edge [fontname=Helvetica, fontsize=9, color=gray40];\n";
    WriteRegion(kMainRegion, std::string(graph_.text(graph_.region(kMainRegion).name)));
    return out_ + edges_ + "}\n";  // Edges come last: one inside a cluster would pull both its ends in.
  }

 private:
  void WriteRegion(RegionId id, const std::string& title) {
    const Region& region = graph_.region(id);
    out_ += fmt::format("  label={};\n", Label({title}));
    for (const ValueId param : region.params) WriteTerminal(Source(param), param, "lightblue");
    for (const size_t place : std::as_const(places_in_)[id]) WriteNode(place);
    for (size_t i = 0; i < region.results.size(); ++i) {
      const std::string terminal = fmt::format("out{}_{}", id.index(), i);
      WriteTerminal(terminal, region.results[i], "palegreen");
      if (const std::string source = Source(region.results[i]); !source.empty())
        edges_ += fmt::format("  {} -> {};\n", source, terminal);
      if (region.owner)
        edges_ += fmt::format("  {} -> n{} [style=dashed];\n", terminal, *places_[region.owner]);
    }
  }

  void WriteTerminal(const std::string& terminal, ValueId value, std::string_view colour) {
    out_ += fmt::format("  {} [shape=ellipse, fillcolor={}, label={}];\n", terminal, colour,
                        Label({std::string(graph_.name(value)), ToString(graph_.type(value))}));
  }

  void WriteNode(size_t place) {
    constexpr size_t kMaxLines = 12;
    const NodeId id = drawable_.order[place];
    const Node& node = graph_.node(id);
    std::vector<std::string> lines = {graph_.op(id).qualified_name(), std::string(graph_.text(node.name))};
    if (drawable_.caption) lines.push_back(drawable_.caption(place));
    for (const ValueId input : node.inputs) {
      if (!input) continue;
      const std::string type = ToString(graph_.type(input));
      if (const std::string source = Source(input); !source.empty()) {
        edges_ += fmt::format("  {} -> n{} [label={}];\n", source, place, Label({' ' + type}));
      } else if (lines.size() < kMaxLines) {
        lines.push_back(fmt::format("{}: {}", graph_.name(input), type));
      }
    }
    const bool highlighted = highlight_ != nullptr && highlight_->Matches(graph_, id);
    out_ += fmt::format("  n{} [label={}{}];\n", place, Label(lines), highlighted ? ", fillcolor=gold" : "");

    for (const Attribute& attribute : node.attributes) {
      const auto* bodies = std::get_if<std::vector<RegionId>>(&attribute.value);
      for (const RegionId body : bodies != nullptr ? *bodies : std::vector<RegionId>()) {
        out_ += fmt::format("  subgraph cluster{} {{\n", body.index());
        WriteRegion(body, attribute.name);
        out_ += "  }\n";
      }
    }
  }

  // The DOT node that gives the value. Empty if none is drawn.
  std::string Source(ValueId id) const {
    const Value& value = graph_.value(id);
    if (value.is_param) return fmt::format("in{}", id.index());
    const std::optional<size_t>& place = places_[value.producer];
    return place ? fmt::format("n{}", *place) : "";
  }

  const Drawable& drawable_;
  const Graph& graph_;
  const NodeFilter* highlight_;
  SideTable<NodeId, std::optional<size_t>> places_;
  SideTable<RegionId, std::vector<size_t>> places_in_;
  std::string out_;
  std::string edges_;
};

}  // namespace

StatusOr<Drawable> AsSubmitted(const Graph& graph) {
  GK_ASSIGN_OR_RETURN(std::vector<NodeId> order, TopologicalOrder(graph));
  return Drawable{graph, std::move(order)};
}

Drawable AsPlanned(const Graph& graph, const Plan& plan) {
  Drawable drawable{graph};
  std::vector<std::string> captions;
  SideTable<NodeId, std::optional<size_t>> places;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    if (places[step.node]) {
      captions[*places[step.node]] += fmt::format("; again at step {}", i);
      continue;
    }
    places[step.node] = captions.size();
    drawable.order.push_back(step.node);
    captions.push_back(fmt::format("step {}, stream {}", i, step.stream));
  }
  drawable.caption = [captions = std::move(captions)](size_t place) { return captions[place]; };
  return drawable;
}

std::string ToDot(const Drawable& drawable, const NodeFilter* highlight) {
  return DotWriter(drawable, highlight).Write();
}

}  // namespace graphkiln
