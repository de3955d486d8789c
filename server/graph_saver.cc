#include "server/graph_saver.h"

#include "core/formats/dot.h"
#include "core/formats/stored.h"
#include "core/formats/text.h"

namespace graphkiln {

void GraphSaver::AfterVerified(const PassRun& run, const Graph& graph) {
  if (status_.ok()) status_ = Save(run, graph);
}

Status GraphSaver::Save(const PassRun& run, const Graph& graph) {
  const auto write = [&](const char* extension, std::string_view content) {
    bytes_ += content.size();
    if (bytes_ > directory_.max_bytes()) {  // Going on would delete the first graphs.
      return absl::ResourceExhaustedError(
          fmt::format("from {} on, they are over the dump directory's limit of {} bytes", run.full_name(),
                      directory_.max_bytes()));
    }
    return directory_.Write({folder_, run.full_name() + extension}, content).status();
  };
  GK_RETURN_IF_ERROR(write(".ir", PrintText(graph)));
  GK_ASSIGN_OR_RETURN(const Drawable drawable, AsSubmitted(graph));
  GK_RETURN_IF_ERROR(write(".dot", ToDot(drawable)));
  GK_ASSIGN_OR_RETURN(const std::string stored, StoreGraph(graph));
  return write(".dat", stored);
}

}  // namespace graphkiln
