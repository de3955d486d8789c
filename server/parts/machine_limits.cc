#include "server/parts/machine_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include <fmt/core.h>
#include <re2/re2.h>

namespace graphkiln {
namespace {

namespace fs = std::filesystem;

// Version 2 has "QUOTA PERIOD" in one file, and version 1 a file for each. No limit is "max" or -1.
std::optional<size_t> CoresOfGroup(const fs::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  return quota > 0 && period > 0 ? std::optional<size_t>((quota + period - 1) / period) : std::nullopt;
}

// No limit is "max" in version 2, and nearly 2^63 in version 1.
std::optional<size_t> MemoryOfGroup(const fs::path& group) {
  size_t bytes = 0;
  std::ifstream(group / "memory.max") >> bytes;
  std::ifstream(group / "memory.limit_in_bytes") >> bytes;
  return bytes > 0 && bytes < size_t{1} << 62U ? std::optional(bytes) : std::nullopt;
}

std::optional<size_t> LowestLimit(const fs::path& root, std::string_view controller, auto limit_of_group) {
  const RE2 membership(fmt::format(R"(\d+:((?:[^:]*,)?{}(?:,[^:]*)?|):/(.*))", controller));
  std::optional<size_t> lowest;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    std::string controllers;
    std::string path;
    if (!RE2::FullMatch(line, membership, &controllers, &path)) continue;
    // In a container the mount's top is often the process's own group, and the path below it does not exist.
    const fs::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller);
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const std::optional<size_t> limit = limit_of_group(mount / group))
        lowest = std::min(*limit, lowest.value_or(*limit));
      if (group.empty()) break;
    }
  }
  return lowest;
}

}  // namespace

std::optional<size_t> CgroupCpuLimit(const fs::path& root) { return LowestLimit(root, "cpu", CoresOfGroup); }

std::optional<size_t> CgroupMemoryLimit(const fs::path& root) {
  return LowestLimit(root, "memory", MemoryOfGroup);
}

size_t UsableCores() {
  cpu_set_t allowed;
  const size_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : std::max(1U, std::thread::hardware_concurrency());
  return std::min(cores, CgroupCpuLimit().value_or(cores));
}

size_t UsableMemory() {
  const auto bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(bytes, CgroupMemoryLimit().value_or(bytes));
}

}  // namespace graphkiln
