// Seeded random programs of collectives, for several ranks.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "core/formats/rank_reports.h"
#include "graphkiln/v1/ranks.pb.h"
#include "tests/support/testing.h"

namespace graphkiln::ranks {

// Through its bytes, so that it shares what is equal with other reports, as on the server.
inline Report AsReceived(Report report, Collectives collectives) {
  static ReportReader reader;
  report.program = std::make_shared<const Program>(std::move(collectives));
  report.roots.resize(report.world_size);
  std::iota(report.roots.begin(), report.roots.end(), 0);
  v1::RankReport proto;
  ToProto(report, proto);
  return Unwrap(reader.Read({proto.SerializeAsString()}));
}

struct Job {
  std::vector<Channel> channels;
  std::vector<Collectives> by_rank;  // Their `channel` is a position in the list above.

  // The rank has issued `from` of its collectives, and reports those up to `to`.
  Report ReportOf(Rank rank, Moment moment, size_t from, size_t to) const {
    Report report{.rank = rank, .world_size = static_cast<Rank>(by_rank.size()), .moment = moment};
    std::vector<uint32_t> positions;
    for (const Channel& channel : channels) {
      positions.push_back(report.channels.size());
      if (std::ranges::binary_search(channel.ranks, rank))
        report.channels.push_back({std::make_shared<const Channel>(channel)});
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
    return AsReceived(std::move(report), std::move(listed));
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

class JobMaker {
 public:
  explicit JobMaker(uint32_t seed) : random_(seed) {}

  size_t Below(size_t bound) { return random_() % bound; }

  // Every rank follows one order of meetings, so it completes.
  Job Correct() {
    Job job{.by_rank = std::vector<Collectives>(2 + Below(4))};
    for (size_t count = 1 + Below(4); count > 0; --count) job.channels.push_back(NewChannel(job));
    for (size_t count = Below(12); count > 0; --count) {
      const uint32_t index = Below(job.channels.size());
      const Channel& channel = job.channels[index];
      Collective collective{.channel = index, .op = Below(2) == 0 ? "all_reduce" : "broadcast"};
      collective.shape = Below(2) == 0 ? "[2]" : "[3]";
      if (Below(2) == 0) collective.root = channel.ranks[Below(channel.ranks.size())];
      for (const Rank rank : channel.ranks) {
        if (channel.point_to_point) collective.op = rank == channel.ranks[0] ? "send" : "recv";
        collective.overlap = Below(4) == 0 ? Below(4) : 0;
        job.by_rank[rank].push_back(collective);
      }
    }
    return job;
  }

  // Two stages, whose ranks all run their stage's program. Its transfers go round a ring through both.
  Job Symmetric() {
    const Rank stage_size = 2 + Below(2);
    Job job{.channels = {{.name = "all"}, {.name = "first"}, {.name = "second"}},
            .by_rank = std::vector<Collectives>(size_t{2} * stage_size)};
    const Rank size = job.by_rank.size();
    for (Rank rank = 0; rank < size; ++rank) {
      job.channels[0].ranks.push_back(rank);
      job.channels[1 + rank % 2].ranks.push_back(rank);
      const Rank next = (rank + 1) % size;
      job.channels.push_back({std::to_string(rank), {std::min(rank, next), std::max(rank, next)}, true});
    }
    for (size_t count = Below(8); count > 0; --count) {
      const size_t kind = Below(4);
      const std::array<uint32_t, 2> overlaps = {static_cast<uint32_t>(Below(2)),
                                                static_cast<uint32_t>(Below(2))};
      const std::array<bool, 2> sends_first = {Below(2) == 0, Below(2) == 0};
      for (Rank rank = 0; rank < size; ++rank) {
        Collectives& own = job.by_rank[rank];
        if (kind < 3) {
          own.push_back(
              {.channel = kind == 0 ? 0 : 1 + rank % 2, .op = "barrier", .overlap = overlaps[rank % 2]});
          continue;
        }
        own.push_back({.channel = 3 + rank, .op = "send"});
        own.push_back({.channel = 3 + (rank + size - 1) % size, .op = "recv"});
        if (!sends_first[rank % 2]) std::swap(own.back(), own[own.size() - 2]);
        own[own.size() - 2].overlap = overlaps[rank % 2];
      }
    }
    for (Collectives& own : job.by_rank) {
      for (Collective& collective : own) collective.shape = "[2]";
    }
    return job;
  }

  void Damage(Job& job) {
    Collectives& own = job.by_rank[Below(job.by_rank.size())];
    if (own.empty()) return;
    const size_t at = Below(own.size());
    switch (Below(7)) {
      case 0: own.erase(own.begin() + static_cast<int>(at)); break;
      case 1: own.push_back(own[at]); break;
      case 2: own[at].shape = "[7]"; break;
      case 3: own[at].root = Below(job.by_rank.size()); break;
      default: std::swap(own[at], own[Below(own.size())]);
    }
  }

 private:
  Channel NewChannel(const Job& job) {
    Channel channel{.name = std::to_string(job.channels.size()), .point_to_point = Below(3) == 0};
    for (Rank rank = 0; rank < job.by_rank.size(); ++rank) channel.ranks.push_back(rank);
    const size_t size = channel.point_to_point ? 2 : 2 + Below(channel.ranks.size() - 1);
    while (channel.ranks.size() > size)
      channel.ranks.erase(channel.ranks.begin() + static_cast<int>(Below(channel.ranks.size())));
    return channel;
  }

  std::mt19937 random_;
};

}  // namespace graphkiln::ranks
