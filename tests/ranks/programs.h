// Seeded random programs of collectives, for several ranks.
#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "core/ranks/verdict.h"

namespace graphkiln::ranks {

struct Program {
  std::vector<Channel> channels;
  std::vector<Collectives> by_rank;  // Their `channel` is a position in the list above.

  // The rank has issued `from` of its collectives, and reports those up to `to`.
  Report ReportOf(Rank rank, Moment moment, size_t from, size_t to) const {
    Report report{.rank = rank, .world_size = static_cast<Rank>(by_rank.size()), .moment = moment};
    std::vector<uint32_t> positions;
    for (const Channel& channel : channels) {
      positions.push_back(report.channels.size());
      if (std::ranges::binary_search(channel.ranks, rank)) report.channels.push_back(channel);
    }
    Collectives listed;
    for (size_t i = 0; i < to; ++i) {
      const uint32_t position = positions[by_rank[rank][i].channel];
      if (i < from) {
        ++report.channels[position].issued;
      } else {
        listed.emplace_back(by_rank[rank][i]).channel = position;
      }
    }
    report.collectives = std::make_shared<const Collectives>(std::move(listed));
    return report;
  }

  std::vector<Report> AllAhead() const {
    std::vector<Report> reports;
    reports.reserve(by_rank.size());
    for (Rank rank = 0; rank < by_rank.size(); ++rank)
      reports.push_back(ReportOf(rank, Moment::kAhead, 0, by_rank[rank].size()));
    return reports;
  }
};

inline Judgement JudgeAll(const std::vector<Report>& reports) {
  std::vector<const Report*> pointers;
  pointers.reserve(reports.size());
  for (const Report& report : reports) pointers.push_back(&report);
  return Judge(Lineup(pointers));
}

class ProgramMaker {
 public:
  explicit ProgramMaker(uint32_t seed) : random_(seed) {}

  size_t Below(size_t bound) { return random_() % bound; }

  // Every rank follows one order of meetings, so it completes.
  Program Correct() {
    Program program{.by_rank = std::vector<Collectives>(2 + Below(4))};
    for (size_t count = 1 + Below(4); count > 0; --count) program.channels.push_back(NewChannel(program));
    for (size_t count = Below(12); count > 0; --count) {
      const uint32_t index = Below(program.channels.size());
      const Channel& channel = program.channels[index];
      Collective collective{.channel = index, .op = Below(2) == 0 ? "all_reduce" : "broadcast"};
      collective.shape = Below(2) == 0 ? "[2]" : "[3]";
      for (const Rank rank : channel.ranks) {
        if (channel.point_to_point) collective.op = rank == channel.ranks[0] ? "send" : "recv";
        collective.overlap = Below(4) == 0 ? Below(4) : 0;
        program.by_rank[rank].push_back(collective);
      }
    }
    return program;
  }

  void Damage(Program& program) {
    Collectives& own = program.by_rank[Below(program.by_rank.size())];
    if (own.empty()) return;
    const size_t at = Below(own.size());
    switch (Below(6)) {
      case 0: own.erase(own.begin() + static_cast<int>(at)); break;
      case 1: own.push_back(own[at]); break;
      case 2: own[at].shape = "[7]"; break;
      default: std::swap(own[at], own[Below(own.size())]);
    }
  }

 private:
  Channel NewChannel(const Program& program) {
    Channel channel{.name = std::to_string(program.channels.size()), .point_to_point = Below(3) == 0};
    for (Rank rank = 0; rank < program.by_rank.size(); ++rank) channel.ranks.push_back(rank);
    const size_t size = channel.point_to_point ? 2 : 2 + Below(channel.ranks.size() - 1);
    while (channel.ranks.size() > size)
      channel.ranks.erase(channel.ranks.begin() + static_cast<int>(Below(channel.ranks.size())));
    return channel;
  }

  std::mt19937 random_;
};

}  // namespace graphkiln::ranks
