#include "server/parts/result_cache.h"

#include <atomic>
#include <random>
#include <thread>

#include "core/base/digest.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

using enum CacheSource;
using Delivery = ResultCache::Delivery;

ResultCache::Outcome ResultOf(std::string text) {
  return std::make_shared<const CachedResult>(
      CachedResult{.result = std::move(text), .order = std::make_shared<const std::string>()});
}

Delivery Ask(ResultCache& cache, const CacheKey& key, CacheMode mode, const std::string& fresh) {
  Delivery delivery{.source = kMerged};
  cache.Get(
      key, mode, {}, [&](auto&) { return ResultOf(fresh); },
      [&](const Delivery& given) { delivery = given; });
  return delivery;
}

CacheSource Get(ResultCache& cache, const std::string& graph, size_t bytes = 10'000) {
  return Ask(cache, {graph}, CacheMode::kUse, std::string(bytes, 'r')).source;
}

TEST(ResultCache, ForgetsTheLeastRecentlyUsed) {
  ResultCache cache(25'000);
  EXPECT_THAT((std::vector{Get(cache, "a"), Get(cache, "b"), Get(cache, "a"), Get(cache, "c"),
                           Get(cache, "a"), Get(cache, "b")}),
              ElementsAre(kMiss, kMiss, kHit, kMiss, kHit, kMiss));
  EXPECT_LE(cache.bytes(), 25'000);
}

TEST(ResultCache, WhatIsPutIsFoundUntilAPurge) {
  ResultCache cache(25'000);
  EXPECT_EQ(cache.Find({"a"}), nullptr);
  for (const std::string text : {"first", "second"}) {
    EXPECT_TRUE(cache.Put({"a"}, **ResultOf(text)).ok());
    EXPECT_EQ(cache.Find({"a"})->result, text);
  }
  EXPECT_EQ(cache.Find({"a", "other options"}), nullptr);
  EXPECT_TRUE(cache.Purge().ok());
  EXPECT_EQ(cache.Find({"a"}), nullptr);
}

TEST(ResultCache, AResultThatCannotFitPushesNothingOut) {
  ResultCache cache(25'000);
  Get(cache, "a");
  Get(cache, "huge", 30'000);
  EXPECT_EQ(Get(cache, "a"), kHit);
  EXPECT_EQ(Get(cache, "huge", 30'000), kMiss);
}

TEST(ResultCache, ABypassLeavesTheEntryAndARefreshReplacesIt) {
  ResultCache cache(kRoomy);
  const auto ask = [&](CacheMode mode, const std::string& fresh) {
    const Delivery delivery = Ask(cache, {"g", "o"}, mode, fresh);
    return fmt::format("{} {}", (*delivery.outcome)->result, NameOf(delivery.reason));
  };
  EXPECT_EQ(ask(CacheMode::kUse, "1"), "1 new_graph");
  EXPECT_EQ(ask(CacheMode::kBypass, "2"), "2 bypassed");
  EXPECT_EQ(ask(CacheMode::kUse, "3"), "1 ");
  EXPECT_EQ(ask(CacheMode::kRefresh, "4"), "4 refreshed");
  EXPECT_EQ(ask(CacheMode::kUse, "5"), "4 ");
  EXPECT_EQ(Ask(cache, {"g", "p"}, CacheMode::kUse, "").reason, MissReason::kOtherOptions);
}

TEST(ResultCache, RequestsDuringACompileShareItsOutcomeAndAFailureIsNotKept) {
  ResultCache cache(25'000);
  std::vector<std::pair<CacheSource, std::string>> delivered;
  const auto deliver = [&](const Delivery& given) {
    delivered.emplace_back(given.source, ErrorOf(given.outcome));
  };
  const auto compile = [&](auto&) -> ResultCache::Outcome {
    cache.Get({"a"}, CacheMode::kUse, {}, [](auto&) { return ResultOf(""); }, deliver);
    return Invalid("bad");
  };
  cache.Get({"a"}, CacheMode::kUse, {}, compile, deliver);
  EXPECT_THAT(delivered, ElementsAre(std::pair(kMiss, "bad"), std::pair(kMerged, "bad")));
  EXPECT_EQ(Get(cache, "a"), kMiss);
}

TEST(ResultCache, ACompileStopsWithTheLastWhoWaitsAndIsNotJoinedAfterThat) {
  ResultCache cache(25'000);
  const std::stop_source first;
  const std::stop_source second;
  const auto compile = [&](const std::stop_token& stop) -> ResultCache::Outcome {
    cache.Get({"a"}, CacheMode::kUse, second.get_token(), {}, [](auto&) {});
    first.request_stop();
    EXPECT_FALSE(stop.stop_requested());
    second.request_stop();
    EXPECT_TRUE(stop.stop_requested());
    EXPECT_EQ(Get(cache, "a"), kMiss);
    return absl::CancelledError();
  };
  cache.Get({"a"}, CacheMode::kUse, first.get_token(), compile, [](auto&) {});
  EXPECT_EQ(Get(cache, "a"), kHit);
}

TEST(ResultCache, ThreadsThatAskCancelAndPurgeAllGetTheirOwnResult) {
  constexpr int kCalls = 200;
  const TempDir folder;
  DiskCache disk(folder.path(), 3 * size_t{4096}, Digest("build"));
  ResultCache cache(1500, &disk);
  std::atomic<int> delivered = 0;
  const auto keep_asking = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < kCalls; ++i) {
      const CacheKey key{Digest(std::to_string(random() % 5)), Digest("")};
      const std::stop_source caller;
      const bool cancels = random() % 4 == 0;
      const std::jthread canceller([&] { return cancels && caller.request_stop(); });
      const auto compile = [&](const std::stop_token& stop) -> ResultCache::Outcome {
        std::this_thread::yield();
        GK_RETURN_IF_ERROR(CheckStop(stop));
        return ResultOf(key.graph);
      };
      const auto deliver = [&delivered, key, cancels](const Delivery& given) {
        EXPECT_TRUE(given.outcome.ok() ? (*given.outcome)->result == key.graph : cancels);
        EXPECT_NE(given.reason, MissReason::kDamaged);
        EXPECT_EQ(ErrorOf(given.stored), "");
        ++delivered;
      };
      cache.Get(key, i % 16 == 0 ? CacheMode::kRefresh : CacheMode::kUse, caller.get_token(), compile,
                deliver);
      if (i % 50 == 0) Unwrap(cache.Purge());
    }
  };
  std::vector<std::jthread> threads(4);
  for (unsigned seed = 0; seed < threads.size(); ++seed) threads[seed] = std::jthread(keep_asking, seed);
  threads.clear();
  EXPECT_EQ(delivered, 4 * kCalls);
}

}  // namespace
}  // namespace graphkiln
