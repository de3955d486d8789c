// The reports of one job's ranks, and the memory that they take.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include <absl/container/flat_hash_map.h>

#include "core/ranks/report.h"

namespace graphkiln {

// A program or a channel that reports share counts once. Not thread-safe.
class JobReports {
 public:
  using BySerial = std::map<uint64_t, std::shared_ptr<const ranks::Report>>;

  // Serials ascend. Of what a rank has under way only the latest is kept. False if it only repeats that.
  bool Add(uint64_t serial, std::shared_ptr<const ranks::Report> report);

  // Drops the oldest report that its rank has gone past, or else the oldest. True if a verdict may need it.
  bool DropOne();

  const BySerial& by_serial() const { return by_serial_; }
  // The serial of what the rank has ahead, or of its end.
  std::optional<uint64_t> LatestOf(ranks::Rank rank) const;
  // Null unless one of the reports has it.
  std::shared_ptr<const ranks::Program> FindProgram(const std::string& digest) const;
  // With what judging them takes.
  size_t bytes() const { return bytes_; }
  // The time of judging them grows with this at most.
  size_t work() const { return work_; }

 private:
  // For one report that comes, with a `sign` of 1, or goes.
  void Count(const ranks::Report& report, int sign);
  void Drop(uint64_t serial);

  BySerial by_serial_;
  std::set<uint64_t> superseded_;
  absl::flat_hash_map<ranks::Rank, uint64_t> latest_;
  absl::flat_hash_map<ranks::Rank, uint64_t> under_way_;
  absl::flat_hash_map<const void*, int> users_;                                       // Of each shared part.
  absl::flat_hash_map<std::string, std::shared_ptr<const ranks::Program>> programs_;  // By digest.
  size_t bytes_ = 0;
  size_t work_ = 0;
};

}  // namespace graphkiln
