#include "server/result_cache.h"

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

using enum CacheSource;

ResultCache::Outcome ResultOf(size_t bytes) {
  return std::make_shared<const CachedResult>(CachedResult{.result = std::string(bytes, 'r')});
}

CacheSource Get(ResultCache& cache, const std::string& key, size_t bytes = 10'000) {
  std::optional<CacheSource> source;
  cache.Get(key, [&] { return ResultOf(bytes); }, [&](CacheSource given, const auto&) { source = given; });
  return source.value_or(kMerged);
}

TEST(ResultCache, ForgetsTheLeastRecentlyUsed) {
  ResultCache cache(25'000);
  EXPECT_THAT((std::vector{Get(cache, "a"), Get(cache, "b"), Get(cache, "a"), Get(cache, "c"),
                           Get(cache, "a"), Get(cache, "b")}),
              ElementsAre(kMiss, kMiss, kHit, kMiss, kHit, kMiss));
  EXPECT_LE(cache.bytes(), 25'000);
}

TEST(ResultCache, AResultThatCannotFitPushesNothingOut) {
  ResultCache cache(25'000);
  Get(cache, "a");
  Get(cache, "huge", 30'000);
  EXPECT_EQ(Get(cache, "a"), kHit);
  EXPECT_EQ(Get(cache, "huge", 30'000), kMiss);
}

TEST(ResultCache, RequestsDuringACompileShareItsOutcomeAndAFailureIsNotKept) {
  ResultCache cache(25'000);
  std::vector<std::pair<CacheSource, std::string>> delivered;
  const auto deliver = [&](CacheSource source, const auto& outcome) {
    delivered.emplace_back(source, ErrorOf(outcome));
  };
  cache.Get(
      "a",
      [&]() -> ResultCache::Outcome {
        cache.Get("a", [] { return ResultOf(1); }, deliver);
        return Invalid("bad");
      },
      deliver);
  EXPECT_THAT(delivered, ElementsAre(std::pair(kMiss, "bad"), std::pair(kMerged, "bad")));
  EXPECT_EQ(Get(cache, "a"), kMiss);
}

}  // namespace
}  // namespace graphkiln
