// Rank reports and verdicts to and from their graphkiln.v1 messages.
#pragma once

#include <functional>
#include <limits>
#include <memory>

#include "core/formats/fields.h"
#include "core/formats/interner.h"
#include "core/ranks/verdict.h"

namespace graphkiln {

namespace v1 {
class Channel;
class RankReport;
class Verdict;
}  // namespace v1

// Gives valid reports, which share their equal programs and channels. A program that is in use is recognised
// by its bytes, and not parsed again. Thread-safe.
class ReportReader {
 public:
  // Sees each part of a report, as a serialised RankReport, before that is parsed.
  using Check = std::function<Status(std::string_view)>;

  // Gives the program that has a digest, or null.
  using FindList = std::function<std::shared_ptr<const ranks::Program>(const std::string&)>;

  // A report that would take more memory is refused before it is parsed.
  explicit ReportReader(size_t max_bytes = std::numeric_limits<size_t>::max()) : max_bytes_(max_bytes) {}

  // `report` is a serialised RankReport. NOT_FOUND if it has the digest of a list that is not found.
  StatusOr<ranks::Report> Read(const Pieces& report, const FindList& find_list = nullptr,
                               const Check& check = nullptr);
  StatusOr<std::shared_ptr<const ranks::Program>> ReadProgram(std::string_view encoding,
                                                              const Check& check = nullptr);

 private:
  StatusOr<ranks::Report> Join(const v1::RankReport& head, std::shared_ptr<const ranks::Program> program,
                               std::vector<ranks::Rank> roots);
  std::shared_ptr<const ranks::Channel> ReadChannel(const v1::Channel& proto);

  const size_t max_bytes_;
  Interner<ranks::Program> programs_;
  Interner<ranks::Channel> channels_;
};

void ToProto(const ranks::Report& report, v1::RankReport& proto);
void ToProtoWithDigest(const ranks::Report& report, v1::RankReport& proto);
// For a rank, its size does not grow with the job.
void ToProto(const ranks::Verdict& verdict, std::optional<ranks::Rank> reader, v1::Verdict& proto);

}  // namespace graphkiln
