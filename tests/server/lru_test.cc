#include "server/parts/lru.h"

#include "core/base/digest.h"
#include "server/parts/result_cache.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

void Fill(Lru<int>& lru, const std::string& owner, int count, size_t bytes = 10) {
  for (int i = 0; i < count; ++i) lru.Put(owner + std::to_string(i), i, bytes, owner);
}

TEST(Lru, AnOwnerMayUseAllThatIsFreeAndThenPushesOutOnlyTheirOwn) {
  Lru<int> lru(100);
  Fill(lru, "quiet", 2);
  Fill(lru, "flood", 50);
  EXPECT_EQ(std::pair(lru.bytes_of("quiet"), lru.bytes_of("flood")), std::pair(size_t{20}, size_t{80}));
  EXPECT_EQ(lru.evictions(), 42);
  EXPECT_EQ(lru.Find("flood41"), nullptr);
  EXPECT_NE(lru.Find("flood42"), nullptr);
}

TEST(Lru, ANewcomerWinsAnEqualShareFromWhoeverHoldsTheMost) {
  Lru<int> lru(100);
  Fill(lru, "quiet", 2);
  Fill(lru, "first", 50);
  Fill(lru, "second", 50);
  EXPECT_THAT((std::vector{lru.bytes_of("quiet"), lru.bytes_of("first"), lru.bytes_of("second")}),
              ElementsAre(20, 40, 40));
}

TEST(Lru, AValueOverItsOwnersShareIsLeftOut) {
  Lru<int> lru(100);
  Fill(lru, "quiet", 4);
  Fill(lru, "large", 1, 70);
  EXPECT_EQ(std::pair(lru.bytes(), lru.evictions()), std::pair(size_t{40}, size_t{0}));
}

TEST(Lru, WhatWasAbandonedGoesFirst) {
  Lru<int> lru(100);
  lru.Put("old", 0, 10, "gone", Lru<int>::Clock::now() - 2 * Lru<int>::kAbandonedAfter);
  Fill(lru, "busy", 10);
  EXPECT_EQ(lru.bytes_of("busy"), 100);
}

TEST(CallersShares, HoldInMemoryAndOnDiskAcrossARestart) {
  const TempDir folder;
  const auto key_of = [](const std::string& caller, int number) {
    return CacheKey{Digest(caller + std::to_string(number)), Digest(""), "", caller};
  };
  const CachedResult result{.result = std::string(3000, 'r'), .order = std::make_shared<std::string>()};
  for (const bool is_first_run : {true, false}) {
    DiskCache disk(folder.path(), size_t{8} * 4096, Digest(""));
    ResultCache cache(20'000, &disk);
    EXPECT_TRUE(!is_first_run || cache.Put(key_of("quiet", 0), result).ok());
    CacheKey anothers = key_of("quiet", 0);
    anothers.caller = "reader";
    for (int i = 0; i < 30; ++i) EXPECT_TRUE(cache.Put(key_of("flood", i), result).ok());
    const std::optional<ResultCache::Delivery> hit = cache.Lookup(anothers);
    ASSERT_TRUE(hit);
    EXPECT_EQ(hit->from_disk, !is_first_run);
    EXPECT_EQ(std::pair(disk.bytes_of("quiet"), disk.bytes_of("flood")),
              std::pair(size_t{4096}, size_t{7} * 4096));
  }
}

}  // namespace
}  // namespace graphkiln
