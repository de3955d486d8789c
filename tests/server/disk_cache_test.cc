#include "server/parts/disk_cache.h"

#include <sys/resource.h>

#include <fstream>

#include "core/base/digest.h"
#include "core/base/files.h"
#include "server/parts/cache_entry.h"
#include "tests/support/testing.h"

namespace graphkiln {
namespace {

namespace fs = std::filesystem;

CacheKey KeyOf(std::string_view graph, std::string_view options = "") {
  return {Digest(graph), Digest(options)};
}

CachedResult EntryOf(const std::string& text) {
  return {text, {"a warning", ""}, std::make_shared<const std::string>("12\nsteps"), 7};
}

// The result, or why there is none.
std::string LookUp(DiskCache& cache, const CacheKey& key) {
  const auto loaded = cache.Load(key);
  const auto* result = std::get_if<CachedResult>(&loaded);
  return result != nullptr ? result->result : std::string(NameOf(std::get<MissReason>(loaded)));
}

class DiskCacheTest : public testing::Test {
 protected:
  DiskCache Start(size_t entries = 100, std::string_view build = "") const {
    return {folder.path(), entries * 4096, Digest(build)};
  }
  static void Store(DiskCache& cache, const std::string& graph) {
    EXPECT_EQ(ErrorOf(cache.Store(KeyOf(graph), EntryOf(graph))), "");
  }
  fs::path FileOf(std::string_view graph) const {
    return folder / fmt::format("{}-{}.entry", KeyOf(graph).text(), Digest("").substr(0, 16));
  }

  TempDir folder;
};

TEST(CacheEntry, EveryCutAndEveryChangedByteIsNoticed) {
  const std::string entry = EncodeCacheEntry("name", EntryOf(std::string("3\n\0", 3)));
  const std::optional<CachedResult> whole = DecodeCacheEntry("name", entry);
  ASSERT_TRUE(whole);
  EXPECT_EQ(std::tie(whole->result, whole->warnings, *whole->order, whole->steps),
            std::tuple(std::string("3\n\0", 3), EntryOf("").warnings, "12\nsteps", size_t{7}));
  EXPECT_FALSE(DecodeCacheEntry("other", entry));
  EXPECT_FALSE(DecodeCacheEntry("name", entry + "0\n"));
  for (size_t i = 0; i < entry.size(); ++i) {
    std::string changed = entry;
    changed[i] ^= 1;
    EXPECT_FALSE(DecodeCacheEntry("name", changed)) << i;
    EXPECT_FALSE(DecodeCacheEntry("name", entry.substr(0, i))) << i;
  }
}

TEST_F(DiskCacheTest, AMissSaysWhy) {
  DiskCache earlier = Start();
  Store(earlier, "a");
  DiskCache cache = Start();
  EXPECT_EQ(LookUp(cache, KeyOf("a")), "a");
  EXPECT_EQ(LookUp(cache, KeyOf("b")), "new_graph");
  EXPECT_EQ(LookUp(cache, KeyOf("a", "quick")), "other_options");
  DiskCache newer = Start(100, "newer");
  EXPECT_EQ(LookUp(newer, KeyOf("a")), "other_version");
}

TEST_F(DiskCacheTest, AnotherEntryOrALinkInItsPlaceIsDamage) {
  DiskCache cache = Start();
  for (const char* graph : {"a", "b", "c", "d"}) Store(cache, graph);
  fs::rename(FileOf("b"), FileOf("a"));
  fs::rename(FileOf("c"), folder / "moved");
  fs::create_symlink(folder / "moved", FileOf("c"));
  EXPECT_THAT((std::vector{LookUp(cache, KeyOf("a")), LookUp(cache, KeyOf("b")), LookUp(cache, KeyOf("c"))}),
              ElementsAre("damaged", "new_graph", "damaged"));
  EXPECT_FALSE(fs::exists(FileOf("a")));
  EXPECT_EQ(cache.bytes(), 4096);
}

TEST_F(DiskCacheTest, AnEntryOutlivesALackOfDescriptors) {
  DiskCache cache = Start();
  Store(cache, "a");
  rlimit earlier = {};
  getrlimit(RLIMIT_NOFILE, &earlier);
  const rlimit none = {0, earlier.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  const bool is_missed = std::holds_alternative<MissReason>(cache.Load(KeyOf("a")));
  setrlimit(RLIMIT_NOFILE, &earlier);
  EXPECT_TRUE(is_missed);
  EXPECT_EQ(LookUp(cache, KeyOf("a")), "a");
}

TEST_F(DiskCacheTest, TheLeastRecentlyUsedGoAcrossRestarts) {
  DiskCache first = Start(3);
  int hours = 0;
  for (const char* graph : {"c", "b", "a"}) {
    Store(first, graph);
    fs::last_write_time(FileOf(graph), fs::file_time_type::clock::now() - std::chrono::hours(++hours));
  }
  Start(3).NoteUse(KeyOf("a"));
  DiskCache cache = Start(2);
  EXPECT_FALSE(fs::exists(FileOf("b")));
  EXPECT_EQ(LookUp(cache, KeyOf("c")), "c");
  Store(cache, "d");
  EXPECT_TRUE(cache.Store(KeyOf("huge"), EntryOf(std::string(9000, 'x'))).ok());
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(folder.path()), {}),
              testing::UnorderedElementsAre(FileOf("c"), FileOf("d")));
}

TEST_F(DiskCacheTest, OnlyEntriesAndUnfinishedFilesAreEverRemoved) {
  std::ofstream(folder / "notes.entry") << "mine";
  std::ofstream(folder / PartialFileName()) << "half";
  DiskCache cache = Start();
  Store(cache, "a");
  Purged purged;
  EXPECT_TRUE(cache.Purge(purged).ok());
  EXPECT_EQ(purged.disk_entries, 1);
  EXPECT_THAT(std::vector<fs::path>(fs::directory_iterator(folder.path()), {}),
              ElementsAre(folder / "notes.entry"));
}

}  // namespace
}  // namespace graphkiln
