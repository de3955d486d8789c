#include "server/graph_saver.h"

#include "core/executable/seal.h"
#include "core/formats/dot.h"
#include "core/formats/stored.h"
#include "core/formats/text.h"

namespace graphkiln {

void GraphSaver::AfterVerified(const PassRun& run, const Graph& graph) {
  if (status_.ok()) status_ = Save(run, graph);
}

void GraphSaver::SaveExecutable(const v1::SealedExecutable& sealed) {
  if (status_.ok()) status_ = Write("executable", ".dat", executable::StoreFile(sealed));
}

Status GraphSaver::Write(const std::string& name, std::string_view extension, std::string_view content) {
  bytes_ += content.size();
  if (bytes_ > directory_.max_bytes()) {  // Going on would delete the first graphs.
    return absl::ResourceExhaustedError(fmt::format(
        "from {} on, they are over the dump directory's limit of {} bytes", name, directory_.max_bytes()));
  }
  return directory_.Write({folder_, name + std::string(extension), owner_}, content).status();
}

Status GraphSaver::Save(const PassRun& run, const Graph& graph) {
  GK_RETURN_IF_ERROR(Write(run.full_name(), ".ir", PrintText(graph)));
  GK_ASSIGN_OR_RETURN(const Drawable drawable, AsSubmitted(graph));
  GK_RETURN_IF_ERROR(Write(run.full_name(), ".dot", ToDot(drawable)));
  GK_ASSIGN_OR_RETURN(const std::string stored, StoreGraph(graph));
  return Write(run.full_name(), ".dat", stored);
}

}  // namespace graphkiln
