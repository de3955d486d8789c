#include "core/ranks/simulation.h"

#include <algorithm>
#include <utility>

namespace graphkiln::ranks {
namespace {

std::span<const Program::Move> MovesOf(const Lineup::Member& member) {
  if (member.ahead.empty()) return {};
  return member.ahead[0].report->program->moves();
}

}  // namespace

Simulation::Simulation(const Lineup& lineup, std::vector<uint64_t> first_faulty)
    : lineup_(lineup),
      first_faulty_(std::move(first_faulty)),
      lines_(lineup.lines().size()),
      next_move_(lineup.members().size()) {
  seats_.reserve(lineup.seats().size());
  for (const Lineup::Seat& seat : lineup.seats()) seats_.push_back({.reached = seat.reached});
  PlayAll();
}

void Simulation::LetAllCome() {
  all_come_ = true;
  for (size_t seat = 0; seat < seats_.size(); ++seat) {
    seats_[seat].awaited = 0;
    if (!lineup_.seats()[seat].is_current) seats_[seat].reached = kNever;
  }
  PlayAll();
}

void Simulation::PlayAll() {
  for (uint32_t line = 0; line < lines_.size(); ++line) HoldMeetings(line);
  for (uint32_t member = next_move_.size(); member-- > 0;) runnable_.push_back(member);
  while (!runnable_.empty() && !faulty_meeting_) {
    const uint32_t member = runnable_.back();
    runnable_.pop_back();
    Play(member);
  }
}

void Simulation::Play(uint32_t member) {
  const Lineup::Member& own = lineup_.members()[member];
  const std::span<const Program::Move> moves = MovesOf(own);
  for (uint32_t& next = next_move_[member]; next < moves.size(); ++next) {
    const Program::Move move = moves[next];
    const Lineup::Stretch& stretch = own.ahead[move.lane];
    Reach(stretch.seat, stretch.line, stretch.from + move.issued);
    if (move.awaited > 0 && lines_[stretch.line].first_not_held < stretch.from + move.awaited) {
      seats_[stretch.seat].awaited = stretch.from + move.awaited;
      return;
    }
  }
  if (!all_come_) return;
  for (const uint32_t seat : own.seats) Reach(seat, lineup_.seats()[seat].line, kNever);
}

void Simulation::Reach(uint32_t seat, uint32_t line, uint64_t number) {
  uint64_t& reached = seats_[seat].reached;
  if (number <= reached) return;
  if (std::exchange(reached, number) == lines_[line].first_not_held && --lines_[line].absent == 0)
    HoldMeetings(line);
}

void Simulation::HoldMeetings(uint32_t line) {
  const Lineup::Line& own = lineup_.lines()[line];
  const bool lacks_ranks = !all_come_ && own.seats.size() < own.size;
  LineState state = lacks_ranks ? LineState{0, 1} : LineState{kNever, 0};
  for (const uint32_t seat : own.seats) {
    if (seats_[seat].reached < state.first_not_held) state = {seats_[seat].reached, 0};
    state.absent += static_cast<size_t>(seats_[seat].reached == state.first_not_held);
  }
  lines_[line] = state;
  if (state.first_not_held > first_faulty_[line] && !faulty_meeting_)
    faulty_meeting_ = {line, first_faulty_[line]};
  for (const uint32_t seat : own.seats) {
    if (uint64_t& awaited = seats_[seat].awaited; awaited != 0 && awaited <= state.first_not_held) {
      awaited = 0;
      runnable_.push_back(lineup_.seats()[seat].member);
    }
  }
}

// Of the move's collectives whose meetings are not held, it is the one that is waited for first.
std::optional<Visit> Simulation::Awaited(uint32_t member) const {
  const Lineup::Member& own = lineup_.members()[member];
  if (next_move_[member] == MovesOf(own).size()) return std::nullopt;
  const Program::Move move = MovesOf(own)[next_move_[member]];
  const Lineup::Stretch& stretch = own.ahead[move.lane];
  const auto due = [](const Visit& visit) { return uint64_t{visit.position} + visit.shared().overlap; };
  std::optional<Visit> first;
  for (uint64_t number = std::max(stretch.from, first_not_held(stretch.line));
       number < stretch.from + move.awaited; ++number) {
    if (const Visit visit = stretch.VisitAt(number); !first || due(visit) < due(*first)) first = visit;
  }
  return first;
}

uint32_t Simulation::Laggard(uint32_t line) const {
  const auto seat =
      std::ranges::min(lineup_.lines()[line].seats, {}, [&](uint32_t each) { return seats_[each].reached; });
  return lineup_.seats()[seat].member;
}

}  // namespace graphkiln::ranks
