#pragma once

#include <filesystem>
#include <optional>

namespace graphkiln {

// The cores' worth of time that this process's cgroup and those above it allow, rounded up. `root` stands for
// "/".
std::optional<size_t> CgroupCpuLimit(const std::filesystem::path& root = "/");

// The cores that this process may run on, or its cgroup's limit if that is lower.
size_t UsableCores();

}  // namespace graphkiln
