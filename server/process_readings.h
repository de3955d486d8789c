#pragma once

#include <vector>

#include "server/metrics.h"

namespace graphkiln {

// The process_* metrics that Prometheus's own client libraries export.
std::vector<Reading> ReadProcess();

}  // namespace graphkiln
