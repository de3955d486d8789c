#include "server/parts/machine_limits.h"

#include <fstream>
#include <map>

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

std::optional<size_t> LimitWith(const std::string& membership,
                                const std::map<std::string, std::string>& files,
                                decltype(&CgroupCpuLimit) read = CgroupCpuLimit) {
  const TempDir root;
  const auto write = [&](const std::string& path, const std::string& content) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << content << '\n';
  };
  write("proc/self/cgroup", membership);
  for (const auto& [path, content] : files) write("sys/fs/cgroup/" + path, content);
  return read(root.path());
}

TEST(CpuLimit, IsTheLowestOnTheWayUp) {
  EXPECT_EQ(LimitWith("0::/", {{"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(LimitWith("0::/", {{"cpu.max", "10000 100000"}}), 1);
  EXPECT_EQ(LimitWith("0::/pod/app", {{"pod/cpu.max", "250000 100000"},
                                      {"pod/app/cpu.max", "800000 100000"},
                                      {"other/cpu.max", "100000 100000"}}),
            3);
}

TEST(CpuLimit, InVersionOneAContainerSeesItsGroupAtTheTop) {
  const std::string membership = "5:cpuset:/pinned\n4:cpu,cpuacct:/docker/abc\n0::/";
  EXPECT_EQ(LimitWith(membership, {{"cpu/cpu.cfs_quota_us", "200000"}, {"cpu/cpu.cfs_period_us", "50000"}}),
            4);
  EXPECT_EQ(LimitWith(membership, {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "50000"}}),
            std::nullopt);
}

TEST(MemoryLimit, IsReadFromEitherVersion) {
  EXPECT_EQ(LimitWith("0::/", {{"memory.max", "max"}}, CgroupMemoryLimit), std::nullopt);
  EXPECT_EQ(LimitWith("0::/pod/app", {{"pod/memory.max", "5000"}, {"pod/app/memory.max", "max"}},
                      CgroupMemoryLimit),
            5000);
  const std::string first = "4:memory:/docker/abc\n1:cpu:/\n0::/";
  EXPECT_EQ(LimitWith(first, {{"memory/memory.limit_in_bytes", "7000"}}, CgroupMemoryLimit), 7000);
  EXPECT_EQ(LimitWith(first, {{"memory/memory.limit_in_bytes", "9223372036854771712"}}, CgroupMemoryLimit),
            std::nullopt);
}

}  // namespace
}  // namespace graphkiln
