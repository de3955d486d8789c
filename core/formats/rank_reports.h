// Rank reports and verdicts to and from their graphkiln.v1 messages.
#pragma once

#include "core/ranks/verdict.h"

namespace graphkiln {

namespace v1 {
class RankReport;
class Verdict;
}  // namespace v1

// Gives a valid report.
StatusOr<ranks::Report> FromProto(const v1::RankReport& proto);

void ToProto(const ranks::Report& report, v1::RankReport& proto);
void ToProto(const ranks::Verdict& verdict, v1::Verdict& proto);

}  // namespace graphkiln
