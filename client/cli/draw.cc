#include <algorithm>

#include <absl/strings/ascii.h>

#include "client/cli/commands.h"
#include "client/cli/target.h"
#include "client/cli/typed_graph.h"
#include "client/cpp/compile.h"
#include "client/cpp/model_file.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/base/workspace.h"
#include "core/formats/dot.h"

namespace graphkiln::cli {
namespace {

// Graphviz takes minutes to lay out more.
constexpr size_t kMaxLaidOutNodes = 3000;
constexpr std::chrono::hours kLongestLayout(1);
constexpr size_t kMostSvgBytes = size_t{1} << 30U;

StatusOr<std::string> LayOutAsSvg(const std::string& dot) {
  Workspace workspace;
  GK_RETURN_IF_ERROR(workspace.Open());
  const std::filesystem::path input = workspace.folder() / "graph.dot";
  const std::filesystem::path output = workspace.folder() / "graph.svg";
  GK_RETURN_IF_ERROR(WriteFile(input, dot));
  const StatusOr<bool> succeeded = workspace.Run({"dot", "-Tsvg", "-o", output, input}, kLongestLayout, {});
  if (!succeeded.ok())
    return Invalid("SVG needs Graphviz, and a .dot file does not: {}", Message(succeeded.status()));
  if (!*succeeded) return Internal("Graphviz could not lay the graph out: {}", Quote(workspace.Output()));
  return ReadFile(output, kMostSvgBytes);
}

Status Write(const DrawCommand& command, const Drawable& drawable) {
  GK_ASSIGN_OR_RETURN(const NodeFilter filter, NodeFilter::Create(command.highlight));
  const bool highlights = !command.highlight.empty();
  if (highlights && std::ranges::none_of(drawable.order,
                                         [&](NodeId node) { return filter.Matches(drawable.graph, node); })) {
    fmt::print(stderr, "graphkiln: warning: no node matches, so none is highlighted\n");
  }
  std::string content = ToDot(drawable, highlights ? &filter : nullptr);
  if (command.output.empty()) {
    fmt::print("{}", content);
    return OkStatus();
  }
  const std::string extension =
      absl::AsciiStrToLower(std::filesystem::path(command.output).extension().string());
  if (extension == ".svg") {
    if (drawable.order.size() > kMaxLaidOutNodes) {
      return Invalid("{} nodes are over the limit of {} for SVG; draw with --planned, or to a .dot file",
                     drawable.order.size(), kMaxLaidOutNodes);
    }
    GK_ASSIGN_OR_RETURN(content, LayOutAsSvg(content));
  } else if (extension != ".dot" && extension != ".gv") {
    return Invalid("--output needs the extension .dot or .svg, and {} has neither", Cite(command.output));
  }
  return AtFile(command.output, WriteFile(command.output, content));
}

}  // namespace

Status Run(const DrawCommand& command) {
  GK_ASSIGN_OR_RETURN(client::Model model, client::ReadModel(command.input));
  GK_RETURN_IF_ERROR(client::CheckOutputs(model, command.input, {},
                                          {FilesReadFor(command.target), {{"--output", command.output}}}));
  if (!command.planned) {
    const Graph graph = WithTypes(std::move(model.graph), command.input);
    GK_ASSIGN_OR_RETURN(const Drawable drawable, AsSubmitted(graph));
    return Write(command, drawable);
  }
  GK_ASSIGN_OR_RETURN(const std::unique_ptr<client::Backend> backend, OpenBackend(command.target));
  GK_ASSIGN_OR_RETURN(const client::Compiled compiled,
                      AtFile(command.input, client::CompileGraph(*backend, std::move(model.graph))));
  return Write(command, AsPlanned(compiled.graph, compiled.plan));
}

}  // namespace graphkiln::cli
