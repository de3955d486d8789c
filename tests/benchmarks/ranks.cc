// Judges ever larger jobs, and prints the time for each collective of each rank.
#include <algorithm>
#include <chrono>
#include <cstdlib>

#include <fmt/core.h>

#include "core/ranks/verdict.h"

namespace graphkiln::ranks {
namespace {

constexpr Rank kTensorGroupSize = 8;
constexpr int kRepeats = 5;

// Collectives go in turn to the whole job, and to a tensor-parallel group.
std::vector<Report> MakeJob(Rank ranks, uint32_t collectives) {
  Collectives list;
  for (uint32_t i = 0; i < collectives; ++i)
    list.push_back({.channel = i % 2, .op = "all_reduce", .dtype = "f32", .shape = fmt::format("[{}]", i)});
  const auto shared = std::make_shared<const Collectives>(std::move(list));
  std::vector<Report> reports;
  for (Rank rank = 0; rank < ranks; ++rank) {
    Channel group{.name = "tensor"};
    for (Rank i = 0; i < kTensorGroupSize; ++i) group.ranks.push_back(rank - (rank % kTensorGroupSize) + i);
    reports.push_back(
        {.rank = rank, .world_size = ranks, .channels = {{.name = "all"}, group}, .collectives = shared});
  }
  return reports;
}

void Measure(Rank ranks, uint32_t collectives) {
  const std::vector<Report> reports = MakeJob(ranks, collectives);
  std::vector<const Report*> pointers(reports.size());
  std::ranges::transform(reports, pointers.begin(), [](const Report& report) { return &report; });
  std::vector<std::chrono::duration<double>> times;
  for (int i = 0; i < kRepeats; ++i) {
    const auto start = std::chrono::steady_clock::now();
    if (Judge(Lineup(pointers)).verdict.finding != Finding::kAgreed) std::abort();
    times.emplace_back(std::chrono::steady_clock::now() - start);
  }
  std::ranges::sort(times);
  const double seconds = times[kRepeats / 2].count();
  fmt::print("| {} | {} | {:.3f} | {:.0f} |\n", ranks, collectives, seconds,
             seconds * 1e9 / ranks / collectives);
}

}  // namespace
}  // namespace graphkiln::ranks

int main() {
  fmt::print("| ranks | collectives each | seconds | ns for each |\n| --- | --- | --- | --- |\n");
  for (const auto& [ranks, collectives] : {std::pair{256, 1000}, {1024, 1000}, {4096, 250}, {4096, 1000}})
    graphkiln::ranks::Measure(ranks, collectives);
}
