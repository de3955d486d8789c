#include "core/ranks/lineup.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>

namespace graphkiln::ranks {

class Lineup::Builder {
 public:
  explicit Builder(Lineup& lineup) : out_(lineup) {}

  void Build(std::vector<const Report*> reports) {
    std::ranges::stable_sort(reports, {}, &Report::rank);
    size_t lanes = 0;
    for (const Report* report : reports) lanes += report->program->lanes().size();
    out_.stretches_.resize(lanes);
    unfilled_ = out_.stretches_;
    for (auto first = reports.begin(); first != reports.end();) {
      const auto end = std::find_if(first, reports.end(),
                                    [&](const Report* each) { return each->rank != (*first)->rank; });
      AddMember({first, end});
      first = end;
    }
    for (uint32_t line = 0; line < out_.lines_.size(); ++line) {
      SeatSilentPeer(line);
      FindReported(out_.lines_[line]);
    }
  }

 private:
  // Newest first, since a later count takes back what was announced beyond it, as after an exception.
  void AddMember(std::span<const Report* const> reports) {
    size_t lanes = 0;
    for (const Report* report : reports) lanes += report->program->lanes().size();
    const std::span<Stretch> own = unfilled_.first(lanes);
    unfilled_ = unfilled_.subspan(lanes);
    Member& member = out_.members_.emplace_back(Member{.rank = reports[0]->rank, .stretches = own});
    const Report*& latest = latest_.emplace_back();
    for (size_t i = reports.size(); i-- > 0;) {
      const Report& report = *reports[i];
      lanes -= report.program->lanes().size();
      const std::span<Stretch> stretches = own.subspan(lanes, report.program->lanes().size());
      if (latest == nullptr && report.moment != Moment::kUnderWay) {
        latest = &report;
        member.ahead = stretches;
        member.has_finished = report.moment == Moment::kFinished;
      }
      ReadReport(report, &report == latest, stretches);
    }
    for (const Stretch& stretch : own) {
      if (stretch.from < stretch.to) out_.lines_[stretch.line].stretches.push_back(&stretch);
    }
    for (const uint32_t seat : member.seats) out_.seats_[seat].planned = out_.seats_[seat].reached;
    for (const Stretch& stretch : member.ahead)
      out_.seats_[stretch.seat].planned = std::max(out_.seats_[stretch.seat].planned, stretch.to);
  }

  void ReadReport(const Report& report, bool is_latest, std::span<Stretch> stretches) {
    const bool is_under_way = report.moment == Moment::kUnderWay;
    seat_of_channel_.clear();
    for (const ChannelCount& count : report.channels)
      seat_of_channel_.push_back(SeatFor(out_.members_.size() - 1, LineFor(*count.channel)));
    for (size_t i = 0; i < stretches.size(); ++i) {
      const Program::Lane& lane = report.program->lanes()[i];
      const uint32_t index = seat_of_channel_[lane.channel];
      Seat& seat = out_.seats_[index];
      const uint64_t from = report.channels[lane.channel].issued;
      const uint64_t to = from + lane.positions.size();
      stretches[i] = {&report,   &lane, index,
                      seat.line, from,  is_under_way ? to : std::clamp(abandoned_from_[index], from, to)};
      if (is_under_way) seat.reached = std::max(seat.reached, to);
    }
    for (size_t i = 0; i < report.channels.size(); ++i) {
      const uint32_t index = seat_of_channel_[i];
      const uint64_t issued = report.channels[i].issued;
      out_.seats_[index].reached = std::max(out_.seats_[index].reached, issued);
      out_.seats_[index].is_current |= is_latest;
      if (!is_under_way) abandoned_from_[index] = std::min(abandoned_from_[index], issued);
    }
  }

  // A channel that its ranks share is read once.
  uint32_t LineFor(const Channel& channel) {
    const auto [known, is_unknown] = line_by_address_.try_emplace(&channel);
    if (!is_unknown) return known->second;
    const auto [entry, is_new] =
        line_by_key_.try_emplace(KeyOf(channel, out_.world_size_), out_.lines_.size());
    if (is_new)
      out_.lines_.push_back(
          {.channel = &channel, .size = channel.ranks.empty() ? out_.world_size_ : channel.ranks.size()});
    return known->second = entry->second;
  }

  uint32_t SeatFor(uint32_t member, uint32_t line) {
    std::vector<uint32_t>& seats = out_.lines_[line].seats;
    if (seats.empty() || out_.seats_[seats.back()].member != member) {
      seats.push_back(out_.seats_.size());
      out_.members_[member].seats.push_back(seats.back());
      out_.seats_.push_back({.member = member, .line = line});
      abandoned_from_.push_back(kNever);
    }
    return seats.back();
  }

  // A rank that has never sent to a peer does not know that there is a channel to list.
  void SeatSilentPeer(uint32_t index) {
    Line& line = out_.lines_[index];
    if (!line.channel->point_to_point || line.seats.size() == 2) return;
    const Rank seated = out_.members_[out_.seats_[line.seats[0]].member].rank;
    const Rank peer = line.channel->ranks[line.channel->ranks[0] == seated ? 1 : 0];
    const Member* found = out_.FindMember(peer);
    if (found == nullptr) return;
    const size_t member = found - out_.members_.data();
    if (latest_[member] == nullptr || !latest_[member]->lists_every_transfer) return;
    const uint32_t seat = SeatFor(member, index);
    out_.seats_[seat].is_current = true;
    if (peer < seated) std::swap(line.seats[0], line.seats[1]);
  }

  void FindReported(Line& line) {
    ranges_.clear();
    for (const Stretch* stretch : line.stretches) {
      const std::pair range(stretch->from, stretch->to);
      if (ranges_.empty() || ranges_.back() != range) ranges_.push_back(range);
    }
    std::ranges::sort(ranges_);
    for (const auto& [from, to] : ranges_) {
      if (line.reported.empty() || line.reported.back().second < from) line.reported.emplace_back(from, to);
      line.reported.back().second = std::max(line.reported.back().second, to);
    }
  }

  Lineup& out_;
  std::span<Stretch> unfilled_;
  absl::flat_hash_map<const Channel*, uint32_t> line_by_address_;
  absl::flat_hash_map<ChannelKey, uint32_t> line_by_key_;
  std::vector<uint64_t> abandoned_from_;  // By seat.
  std::vector<const Report*> latest_;     // By member: its latest report that is not of what is under way.
  // Kept only for their memory.
  std::vector<uint32_t> seat_of_channel_;
  std::vector<std::pair<uint64_t, uint64_t>> ranges_;
};

uint64_t Lineup::Line::NextReported(uint64_t number) const {
  const auto range = std::ranges::upper_bound(reported, number, {}, &std::pair<uint64_t, uint64_t>::second);
  return range == reported.end() ? kNever : std::max(number, range->first);
}

Lineup::Lineup(std::span<const Report* const> reports)
    : world_size_(reports.empty() ? 0 : reports[0]->world_size) {
  Builder(*this).Build({reports.begin(), reports.end()});
}

const Lineup::Member* Lineup::FindMember(Rank rank) const {
  const auto found = std::ranges::lower_bound(members_, rank, {}, &Member::rank);
  return found != members_.end() && found->rank == rank ? &*found : nullptr;
}

const Lineup::Seat* Lineup::FindSeat(const Line& line, Rank rank) const {
  const auto rank_of = [&](uint32_t seat) { return members_[seats_[seat].member].rank; };
  const auto found = std::ranges::lower_bound(line.seats, rank, {}, rank_of);
  return found != line.seats.end() && rank_of(*found) == rank ? &seats_[*found] : nullptr;
}

std::optional<Visit> Lineup::FindVisit(Rank rank, Meeting meeting) const {
  const auto rank_of = [](const Stretch* stretch) { return stretch->report->rank; };
  std::optional<Visit> found;
  for (const Stretch* stretch : std::ranges::equal_range(lines_[meeting.line].stretches, rank, {}, rank_of)) {
    if (stretch->covers(meeting.number) && (!found || found->shared().node.empty()))
      found = stretch->VisitAt(meeting.number);
  }
  return found;
}

}  // namespace graphkiln::ranks
