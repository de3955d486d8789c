#include "server/eviction_log.h"

#include <array>
#include <utility>

#include <spdlog/logger.h>

#include "core/base/text.h"

namespace graphkiln {
namespace {

struct EvictionWords {
  std::string_view flag;
  std::string_view routine;
  std::string_view early;
};

// By Eviction::Kind.
constexpr std::array<EvictionWords, 3> kEvictionWords = {{
    {"--jobs-max-bytes", "an old rank report", "a rank report that its verdict may need"},
    {"--record-max-bytes", "an old or exported flight record",
     "a recent flight record that was never exported"},
    {"--dump-max-bytes", "an old file", "a file less than an hour old"},
}};

std::string Naming(const JobId& job) {
  return Cite(job.name) + (job.caller.empty() ? "" : " of the caller " + Cite(job.caller));
}

}  // namespace

void EvictionLog::Note(const Eviction& eviction) {
  metrics_.JobEvicted(eviction.kind, eviction.is_early);
  const auto now = std::chrono::steady_clock::now();
  const std::scoped_lock lock(mutex_);
  Line& line = lines_[{eviction.kind, eviction.is_early}];
  if (now < line.silent_until) {
    ++line.left_out;
    return;
  }
  line.silent_until = now + std::chrono::seconds(10);
  const size_t left_out = std::exchange(line.left_out, 0);
  const EvictionWords& words = kEvictionWords.at(static_cast<size_t>(eviction.kind));
  const bool has_other_cause = eviction.cause != eviction.owner && !eviction.cause.name.empty();
  log_.log(eviction.is_early ? spdlog::level::warn : spdlog::level::info,
           "job {}: evicted {}, since {} is full{}{}", Naming(eviction.owner),
           eviction.is_early ? words.early : words.routine, words.flag,
           has_other_cause ? " and job " + Naming(eviction.cause) + " needs room" : "",
           left_out > 0 ? fmt::format(" (and {} more since the last such line)", left_out) : "");
}

}  // namespace graphkiln
