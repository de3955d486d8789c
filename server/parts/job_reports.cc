#include "server/parts/job_reports.h"

#include <utility>

namespace graphkiln {
namespace {

// Beside their own size: their places in the indices, and what the judge makes of them.
constexpr size_t kBytesForReport = 256;
constexpr size_t kBytesForCount = 96;
constexpr size_t kBytesForChannel = 320;
// In units of one collective.
constexpr size_t kWorkForCount = 16;

}  // namespace

bool JobReports::Add(uint64_t serial, std::shared_ptr<const ranks::Report> report) {
  if (report->moment == ranks::Moment::kUnderWay) {
    if (const auto earlier = under_way_.find(report->rank); earlier != under_way_.end()) {
      if (*by_serial_.at(earlier->second) == *report) return false;
      Drop(earlier->second);
    }
    under_way_[report->rank] = serial;
  } else if (const auto [entry, is_new] = latest_.try_emplace(report->rank, serial); !is_new) {
    superseded_.insert(std::exchange(entry->second, serial));
    // It was stuck there before it got this far.
    if (const auto stuck = under_way_.find(report->rank); stuck != under_way_.end())
      superseded_.insert(stuck->second);
  }
  Count(*report, 1);
  programs_.try_emplace(report->program->digest(), report->program);
  by_serial_.emplace_hint(by_serial_.end(), serial, std::move(report));
  return true;
}

bool JobReports::DropOne() {
  const uint64_t serial = superseded_.empty() ? by_serial_.begin()->first : *superseded_.begin();
  const bool is_needed = superseded_.empty() && by_serial_.at(serial)->moment == ranks::Moment::kAhead;
  Drop(serial);
  return is_needed;
}

std::optional<uint64_t> JobReports::LatestOf(ranks::Rank rank) const {
  const auto found = latest_.find(rank);
  return found != latest_.end() ? std::optional(found->second) : std::nullopt;
}

std::shared_ptr<const ranks::Program> JobReports::FindProgram(const std::string& digest) const {
  const auto found = programs_.find(digest);
  return found != programs_.end() ? found->second : nullptr;
}

void JobReports::Count(const ranks::Report& report, int sign) {
  size_t bytes = sizeof report + kBytesForReport + report.roots.size() * sizeof(ranks::Rank) +
                 report.channels.size() * (sizeof(ranks::ChannelCount) + kBytesForCount);
  const auto share = [&](const void* part, size_t size) {
    const int users = users_[part] += sign;
    if (users == 0) users_.erase(part);
    if (users == 0 || users == sign) bytes += size;
  };
  share(report.program.get(), report.program->memory());
  for (const auto& [channel, issued] : report.channels) {
    share(channel.get(), sizeof *channel + kBytesForChannel + channel->name.size() +
                             channel->ranks.size() * sizeof(ranks::Rank));
  }
  const size_t work = report.program->collectives().size() + report.channels.size() * kWorkForCount;
  bytes_ = sign > 0 ? bytes_ + bytes : bytes_ - bytes;
  work_ = sign > 0 ? work_ + work : work_ - work;
}

void JobReports::Drop(uint64_t serial) {
  const std::shared_ptr<const ranks::Report> report = std::move(by_serial_.extract(serial).mapped());
  Count(*report, -1);
  if (!users_.contains(report->program.get())) programs_.erase(report->program->digest());
  superseded_.erase(serial);
  auto& by_rank = report->moment == ranks::Moment::kUnderWay ? under_way_ : latest_;
  if (const auto found = by_rank.find(report->rank); found != by_rank.end() && found->second == serial)
    by_rank.erase(found);
}

}  // namespace graphkiln
