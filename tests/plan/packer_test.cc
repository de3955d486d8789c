#include "core/plan/packing/packer.h"

#include <random>
#include <set>

#include "core/plan/packing/search.h"
#include "tests/support/testing.h"

namespace graphkiln::packing {
namespace {

constexpr int64_t kAmple = 100'000'000;

bool Conflict(const Buffer& a, const Buffer& b) {
  return std::max(a.lower, b.lower) < std::min(a.upper, b.upper);
}

bool IsValid(const std::vector<Buffer>& buffers, const Packing& packing) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    const int64_t end = packing.offsets[i] + buffers[i].size;
    if (packing.offsets[i] < 0 || (Conflict(buffers[i], buffers[i]) && end > packing.height)) return false;
    for (size_t k = 0; k < i; ++k) {
      const bool overlap = std::max(packing.offsets[i], packing.offsets[k]) <
                           std::min(end, packing.offsets[k] + buffers[k].size);
      if (overlap && Conflict(buffers[i], buffers[k])) return false;
    }
  }
  return true;
}

// Any packing is as low as one that stacks the buffers in some order.
bool CanStack(const std::vector<Buffer>& buffers, uint32_t left, const std::vector<int64_t>& tops,
              int64_t capacity, std::set<std::pair<uint32_t, std::vector<int64_t>>>& tried) {
  if (left == 0) return true;
  if (!tried.emplace(left, tops).second) return false;
  for (size_t i = 0; i < buffers.size(); ++i) {
    if ((left >> i & 1U) == 0) continue;
    std::vector<int64_t> next = tops;
    const std::span<int64_t> under(next.begin() + buffers[i].lower, next.begin() + buffers[i].upper);
    std::ranges::fill(under, std::ranges::max(under) + buffers[i].size);
    if (under[0] <= capacity && CanStack(buffers, left & ~(1U << i), next, capacity, tried)) return true;
  }
  return false;
}

// Every time has the same load.
std::vector<Buffer> TightProblem(std::mt19937& random, int64_t times, int64_t load, int64_t largest) {
  const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  std::vector<Buffer> buffers;
  for (int64_t time = 0; time < times; ++time) {
    int64_t room = load;
    for (const Buffer& buffer : buffers) room -= buffer.upper > time ? buffer.size : 0;
    for (; room > 0; room -= buffers.back().size)
      buffers.push_back({time, std::min(times, time + up_to(3)), std::min(room, up_to(largest))});
  }
  return buffers;
}

TEST(Packer, TheSearchAgreesWithBruteForce) {
  std::mt19937 random(1);
  int impossible = 0;
  for (int round = 0; round < 4000; ++round) {
    const std::vector<Buffer> buffers = TightProblem(random, 7, 7, 7);
    Effort effort(kAmple);
    const Problem problem = Reduce(buffers);
    const Finding finding = Search(problem, problem.load, effort);
    ASSERT_NE(finding.is_impossible, finding.offsets.has_value());
    if (!finding.is_impossible && round > 200) continue;
    const Packing packing = Pack(buffers, {.effort = kAmple});
    ASSERT_TRUE(IsValid(buffers, packing));
    ASSERT_EQ(packing.height, packing.lower_bound);
    ASSERT_EQ(packing.height > packing.load, finding.is_impossible);
    if (!finding.is_impossible) continue;
    std::set<std::pair<uint32_t, std::vector<int64_t>>> tried;
    ASSERT_FALSE(
        CanStack(buffers, (1U << buffers.size()) - 1, std::vector<int64_t>(7), packing.height - 1, tried));
    ++impossible;
  }
  EXPECT_GT(impossible, 0);
}

TEST(Packer, AnyEffortGivesAValidPackingWhateverTheOrderOfRows) {
  std::mt19937 random(2);
  for (const int64_t effort : {0, 1000, 300'000, 3'000'000}) {
    std::vector<Buffer> buffers = TightProblem(random, 60, 1000, 200);
    buffers.insert(buffers.end(), {{5, 5, 9999}, {0, 60, 0}, {-9, 99, 7}});
    const Packing packing = Pack(buffers, {.effort = effort});
    EXPECT_TRUE(IsValid(buffers, packing));
    EXPECT_EQ(packing.load, 1007);
    std::ranges::shuffle(buffers, random);
    EXPECT_EQ(Pack(buffers, {.effort = effort}).height, packing.height);
  }
}

TEST(Packer, WorkThatIsCalledOffStillGivesAValidPacking) {
  std::mt19937 random(3);
  const std::vector<Buffer> buffers = TightProblem(random, 60, 1000, 200);
  const std::stop_source source;
  source.request_stop();
  EXPECT_TRUE(IsValid(buffers, Pack(buffers, {.effort = INT64_MAX, .stop = source.get_token()})));
}

}  // namespace
}  // namespace graphkiln::packing
