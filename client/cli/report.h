#pragma once

#include "client/cpp/compile.h"

namespace graphkiln::cli {

// Ops before and after, and the time of each pass. Warnings go to standard error.
void PrintReport(const client::Report& report, bool as_json);

}  // namespace graphkiln::cli
