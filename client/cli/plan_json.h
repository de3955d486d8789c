// A plan as JSON, for three readers: a runtime, Perfetto and the report's page.
#pragma once

#include "client/cli/output.h"
#include "client/cpp/compile.h"

namespace graphkiln::cli {

Json SummaryAsJson(const v1::PlanSummary& summary);

// The stored form. docs/planning.md describes it.
Json PlanAsJson(const client::Compiled& compiled);

// In Chrome's trace event format.
Json TraceAsJson(const client::Compiled& compiled);

StatusOr<Json> PageDataAsJson(const client::Compiled& compiled, std::string_view title);

}  // namespace graphkiln::cli
