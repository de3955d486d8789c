#include "server/parts/cpu_limit.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include <re2/re2.h>

namespace graphkiln {
namespace {

namespace fs = std::filesystem;

// Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. No limit is "max" or -1.
std::optional<size_t> LimitOfGroup(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? std::optional<size_t>((quota + period - 1) / period) : std::nullopt;
}

}  // namespace

std::optional<size_t> CgroupCpuLimit(const fs::path& root) {
  std::optional<size_t> lowest;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    std::string controllers;
    std::string path;
    if (!RE2::FullMatch(line, R"(\d+:((?:[^:]*,)?cpu(?:,[^:]*)?|):/(.*))", &controllers, &path)) continue;
    // In a container the mount's top is often the process's own group, and the path below it does not exist.
    const fs::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const std::optional<size_t> limit = LimitOfGroup(mount / group))
        lowest = std::min(*limit, lowest.value_or(*limit));
      if (group.empty()) break;
    }
  }
  return lowest;
}

size_t UsableCores() {
  cpu_set_t allowed;
  const size_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : std::max(1U, std::thread::hardware_concurrency());
  return std::min(cores, CgroupCpuLimit().value_or(cores));
}

}  // namespace graphkiln
