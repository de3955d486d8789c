#pragma once

#include "client/cpp/compile.h"

namespace graphkiln::cli {

enum class ReportForm : uint8_t {
  kSummary,  // One screen: the interface, the largest changes and the plan's figures.
  kDetails,  // With every op, the rewrites and the time of each pass.
  kJson,
};

// Warnings go to standard error.
void PrintReport(const client::Report& report, ReportForm form);
void PrintWarnings(const client::Report& report);

}  // namespace graphkiln::cli
