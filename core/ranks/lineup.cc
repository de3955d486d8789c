#include "core/ranks/lineup.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include <absl/container/flat_hash_map.h>

namespace graphkiln::ranks {

class Lineup::Builder {
 public:
  explicit Builder(Lineup& lineup) : out_(lineup) {}

  void Build(std::span<const Report* const> reports) {
    std::map<Rank, std::vector<const Report*>> by_rank;
    for (const Report* report : reports) by_rank[report->rank].push_back(report);
    for (const auto& [rank, own] : by_rank) AddMember(rank, own);
    for (uint32_t line = 0; line < out_.lines_.size(); ++line) {
      SeatSilentPeer(line);
      AddMeetings(line);
    }
    for (size_t seat = 0; seat < counts_.size(); ++seat) {
      const Line& line = out_.lines_[out_.seats_[seat].line];
      out_.seats_[seat].reached = out_.seats_[seat].planned = IndexOf(line, counts_[seat].issued);
    }
    for (size_t member = 0; member < parts_.size(); ++member) {
      for (const Part& part : parts_[member]) AddVisits(out_.members_[member], part);
    }
  }

 private:
  using Numbers = std::pair<uint64_t, uint64_t>;  // From, and up to.

  struct Counts {
    uint64_t issued = 0;
    uint64_t abandoned_from = std::numeric_limits<uint64_t>::max();
  };

  // A report, with the seat and the numbers that still stand for each of its channels.
  struct Part {
    const Report* report = nullptr;
    bool is_ahead = false;
    std::vector<uint32_t> seats;
    std::vector<Numbers> numbers;
  };

  // Newest first, since a later count takes back what was announced beyond it, as after an exception.
  void AddMember(Rank rank, std::vector<const Report*> reports) {
    Member& member = out_.members_.emplace_back(Member{.rank = rank});
    std::vector<Part>& parts = parts_.emplace_back();
    const Report*& latest = latest_.emplace_back();
    std::ranges::reverse(reports);
    for (const Report* report : reports) {
      if (latest == nullptr && report->moment != Moment::kUnderWay) latest = report;
      parts.push_back(ReadReport(member, *report, report == latest));
    }
    std::ranges::reverse(parts);
    member.has_finished = latest != nullptr && latest->moment == Moment::kFinished;
  }

  Part ReadReport(Member& member, const Report& report, bool is_latest) {
    Part part{.report = &report, .is_ahead = is_latest && report.moment == Moment::kAhead};
    for (const Channel& channel : report.channels) part.numbers.emplace_back(channel.issued, channel.issued);
    for (const Collective& collective : *report.collectives) ++part.numbers[collective.channel].second;
    for (size_t i = 0; i < report.channels.size(); ++i) {
      const uint32_t line = LineFor(report.channels[i]);
      const uint32_t seat = part.seats.emplace_back(SeatFor(member, line));
      auto& [from, to] = part.numbers[i];
      Counts& counts = counts_[seat];
      if (report.moment == Moment::kUnderWay) {
        counts.issued = std::max(counts.issued, to);
      } else {
        counts.issued = std::max(counts.issued, from);
        to = std::clamp(counts.abandoned_from, from, to);
        counts.abandoned_from = std::min(counts.abandoned_from, from);
      }
      out_.seats_[seat].is_current |= is_latest;
      if (from < to) reported_[line].emplace_back(from, to);
    }
    return part;
  }

  uint32_t LineFor(const Channel& channel) {
    const size_t size = channel.ranks.empty() ? out_.world_size_ : channel.ranks.size();
    const std::vector<Rank> ranks = size == out_.world_size_ ? std::vector<Rank>() : channel.ranks;
    const auto [entry, is_new] =
        line_index_.try_emplace({channel.name, channel.point_to_point, ranks}, out_.lines_.size());
    if (is_new) {
      out_.lines_.push_back({.channel = &channel, .size = size});
      reported_.emplace_back();
    }
    return entry->second;
  }

  uint32_t SeatFor(Member& member, uint32_t line) {
    std::vector<uint32_t>& seats = out_.lines_[line].seats;
    if (seats.empty() || out_.seats_[seats.back()].rank != member.rank) {
      seats.push_back(out_.seats_.size());
      member.seats.push_back(seats.back());
      out_.seats_.push_back({.rank = member.rank, .line = line});
      counts_.emplace_back();
    }
    return seats.back();
  }

  // A rank that has never sent to a peer does not know that there is a channel to list.
  void SeatSilentPeer(uint32_t index) {
    Line& line = out_.lines_[index];
    if (!line.channel->point_to_point || line.seats.size() == 2) return;
    const Rank seated = out_.seats_[line.seats[0]].rank;
    const Rank peer = line.channel->ranks[line.channel->ranks[0] == seated ? 1 : 0];
    const Member* found = out_.FindMember(peer);
    if (found == nullptr) return;
    const size_t member = found - out_.members_.data();
    if (latest_[member] == nullptr || !latest_[member]->lists_every_transfer) return;
    out_.seats_[SeatFor(out_.members_[member], index)].is_current = true;
    if (peer < seated) std::swap(line.seats[0], line.seats[1]);
  }

  void AddMeetings(uint32_t line) {
    out_.lines_[line].first = out_.meetings_.size();
    std::ranges::sort(reported_[line]);
    uint64_t next = 0;
    for (const auto& [from, to] : reported_[line]) {
      for (next = std::max(next, from); next < to; ++next) out_.meetings_.push_back({line, next});
    }
    out_.lines_[line].end = out_.meetings_.size();
  }

  // The first meeting with that number or a later one.
  MeetingIndex IndexOf(const Line& line, uint64_t number) const {
    const auto all = out_.meetings_.begin();
    return std::ranges::lower_bound(all + line.first, all + line.end, number, {}, &Meeting::number) - all;
  }

  void AddVisits(Member& member, const Part& part) {
    std::vector<std::pair<MeetingIndex, MeetingIndex>> left;
    for (size_t i = 0; i < part.seats.size(); ++i) {
      Seat& seat = out_.seats_[part.seats[i]];
      const Line& line = out_.lines_[seat.line];
      left.emplace_back(IndexOf(line, part.numbers[i].first), IndexOf(line, part.numbers[i].second));
      if (part.is_ahead) seat.planned = std::max(seat.planned, left.back().second);
    }
    for (const Collective& collective : *part.report->collectives) {
      auto& [next, end] = left[collective.channel];
      if (next < end) member.visits.push_back({member.rank, next++, &collective});
    }
    if (!part.is_ahead) return;
    member.ahead_count = part.report->collectives->size();
    member.ahead_from = member.visits.size() - member.ahead_count;
    member.seat_of_channel = part.seats;
  }

  Lineup& out_;
  absl::flat_hash_map<std::tuple<std::string_view, bool, std::vector<Rank>>, uint32_t> line_index_;
  std::vector<std::vector<Numbers>> reported_;  // By line.
  std::vector<Counts> counts_;                  // By seat.
  std::vector<std::vector<Part>> parts_;        // By member,
  std::vector<const Report*> latest_;           // as is its latest report of what lies ahead, if any.
};

Lineup::Lineup(std::span<const Report* const> reports)
    : world_size_(reports.empty() ? 0 : reports[0]->world_size) {
  Builder(*this).Build(reports);
}

const Lineup::Member* Lineup::FindMember(Rank rank) const {
  const auto found = std::ranges::lower_bound(members_, rank, {}, &Member::rank);
  return found != members_.end() && found->rank == rank ? &*found : nullptr;
}

const Lineup::Seat* Lineup::FindSeat(const Line& line, Rank rank) const {
  const auto found =
      std::ranges::lower_bound(line.seats, rank, {}, [&](uint32_t seat) { return seats_[seat].rank; });
  return found != line.seats.end() && seats_[*found].rank == rank ? &seats_[*found] : nullptr;
}

}  // namespace graphkiln::ranks
