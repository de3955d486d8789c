// How much of the machine this process may use.
#pragma once

#include <filesystem>
#include <optional>

namespace graphkiln {

// The lowest limit of this process's cgroup and those above it, in version 1 or 2. `root` stands for "/".
// Cores' worth of time is rounded up.
std::optional<size_t> CgroupCpuLimit(const std::filesystem::path& root = "/");
std::optional<size_t> CgroupMemoryLimit(const std::filesystem::path& root = "/");

// What the machine has for this process, or its cgroup's limit if that is lower.
size_t UsableCores();
size_t UsableMemory();

}  // namespace graphkiln
