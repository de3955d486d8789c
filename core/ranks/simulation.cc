#include "core/ranks/simulation.h"

#include <algorithm>
#include <utility>

namespace graphkiln::ranks {

Simulation::Simulation(const Lineup& lineup, Folding folding, const std::vector<uint64_t>& first_faulty)
    : lineup_(lineup),
      folding_(std::move(folding)),
      seat_of_(lineup.seats().size()),
      lines_(lineup.lines().size()) {
  for (uint32_t index = 0; index < lines_.size(); ++index) {
    Line& line = lines_[folding_.lines[index]];
    line.first_faulty = std::min(line.first_faulty, first_faulty[index]);
    line.lacks_ranks |= lineup.lines()[index].seats.size() < lineup.lines()[index].size;
  }
  SeatPlayers();
  PlayAll();
}

void Simulation::SeatPlayers() {
  for (const uint32_t member : folding_.members) {
    for (const uint32_t seat : lineup_.members()[member].seats) ++lines_[LineOf(seat)].end_seat;
  }
  uint32_t seats = 0;
  for (Line& line : lines_) {
    line.first_seat = seats;
    seats += std::exchange(line.end_seat, seats);
  }
  seats_.resize(seats);
  for (uint32_t player = 0; player < folding_.members.size(); ++player) {
    const Lineup::Member& member = MemberOf(player);
    for (const uint32_t seat : member.seats) {
      seat_of_[seat] = lines_[LineOf(seat)].end_seat++;
      const Lineup::Seat& given = lineup_.seats()[seat];
      seats_[seat_of_[seat]] = {.reached = given.reached, .player = player, .is_current = given.is_current};
    }
    players_.push_back({.first_lane = lanes_.size()});
    if (!member.ahead.empty()) players_.back().moves = member.ahead[0].report->program->moves();
    for (const Lineup::Stretch& stretch : member.ahead)
      lanes_.push_back({stretch.from, seat_of_[stretch.seat], LineOf(stretch.seat)});
  }
}

void Simulation::LetAllCome() {
  all_come_ = true;
  for (Line& line : lines_) line.lacks_ranks = false;
  for (Seat& seat : seats_) {
    seat.awaited = kNever;
    if (!seat.is_current) seat.reached = kNever;
  }
  PlayAll();
}

void Simulation::PlayAll() {
  for (uint32_t line = 0; line < lines_.size(); ++line) HoldMeetings(line);
  for (uint32_t player = players_.size(); player-- > 0;) runnable_.push_back(player);
  while (!runnable_.empty() && !faulty_meeting_) {
    const uint32_t player = runnable_.back();
    runnable_.pop_back();
    Play(player);
  }
}

void Simulation::Play(uint32_t player) {
  auto& [moves, first_lane] = players_[player];
  for (; !moves.empty(); moves = moves.subspan(1)) {
    const Program::Move move = moves.front();
    const Lane lane = lanes_[first_lane + move.lane];
    Reach(lane.seat, lane.line, lane.from + move.issued);
    if (move.awaited > 0 && lines_[lane.line].first_not_held < lane.from + move.awaited) {
      seats_[lane.seat].awaited = lane.from + move.awaited - 1;
      return;
    }
  }
  if (!all_come_) return;
  for (const uint32_t seat : MemberOf(player).seats) Reach(seat_of_[seat], LineOf(seat), kNever);
}

inline void Simulation::Reach(uint32_t seat, uint32_t line, uint64_t number) {
  uint64_t& reached = seats_[seat].reached;
  if (number <= reached) return;
  if (std::exchange(reached, number) == lines_[line].first_not_held && --lines_[line].absent == 0)
    HoldMeetings(line);
}

void Simulation::HoldMeetings(uint32_t line) {
  Line& own = lines_[line];
  uint64_t first = own.lacks_ranks ? 0 : kNever;
  for (const Seat& seat : SeatsOf(own)) first = std::min(first, seat.reached);
  auto absent = static_cast<uint32_t>(own.lacks_ranks);
  for (Seat& seat : SeatsOf(own)) {
    absent += static_cast<uint32_t>(seat.reached == first);
    if (seat.awaited >= first) continue;
    seat.awaited = kNever;
    runnable_.push_back(seat.player);
  }
  own.first_not_held = first;
  own.absent = absent;
  if (first > own.first_faulty && !faulty_meeting_) faulty_meeting_ = {line, own.first_faulty};
}

std::vector<uint64_t> Simulation::FirstNotHeld() const {
  std::vector<uint64_t> first;
  first.reserve(lines_.size());
  for (const uint32_t line : folding_.lines) first.push_back(lines_[line].first_not_held);
  return first;
}

std::optional<uint32_t> Simulation::FirstStuck() const {
  const auto stuck =
      std::ranges::find_if(players_, [](const Player& player) { return !player.moves.empty(); });
  return stuck != players_.end() ? std::optional<uint32_t>(stuck - players_.begin()) : std::nullopt;
}

// Of the move's collectives whose meetings are not held, it is the one that is waited for first.
Visit Simulation::Awaited(uint32_t player) const {
  const Program::Move move = players_[player].moves.front();
  const Lineup::Stretch& stretch = MemberOf(player).ahead[move.lane];
  const auto due = [](const Visit& visit) { return uint64_t{visit.position} + visit.shared().overlap; };
  uint64_t number = std::max(stretch.from, lines_[LineOf(stretch.seat)].first_not_held);
  Visit first = stretch.VisitAt(number);
  while (++number < stretch.from + move.awaited)
    first = std::ranges::min(first, stretch.VisitAt(number), {}, due);
  return first;
}

uint32_t Simulation::Laggard(uint32_t line) const {
  const Line& own = lines_[folding_.lines[line]];
  return std::ranges::min_element(seats_.begin() + own.first_seat, seats_.begin() + own.end_seat, {},
                                  &Seat::reached)
      ->player;
}

}  // namespace graphkiln::ranks
