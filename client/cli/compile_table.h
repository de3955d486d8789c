#pragma once

#include "client/cpp/compile.h"

namespace graphkiln::cli {

// Ops before and after, the time of each pass, and the plan's figures. Warnings go to standard error.
void PrintReport(const client::Report& report, bool as_json);
void PrintWarnings(const client::Report& report);

}  // namespace graphkiln::cli
