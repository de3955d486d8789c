#pragma once

#include <string>

#include "core/base/status.h"
#include "core/ir/graph.h"

namespace graphkiln::cli {

// A file's graph as people want to see it: with its types, and without its weights. One whose shapes do not
// fit together is shown all the same, after a warning.
Graph WithTypes(Graph graph, const std::string& path);

}  // namespace graphkiln::cli
