#include "server/parts/quarantine.h"

#include <fstream>

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

// Leaves in `folder` what a server leaves that dies in this work.
void CrashIn(const CrashRecord& record, const TempDir& folder) {
  const TempDir elsewhere;
  Quarantine dying(elsewhere.path(), nullptr);
  const Quarantine::Note note(dying, record);
  std::filesystem::copy(elsewhere.path(), folder.path());
}

TEST(Quarantine, TheWorkOfALivingServerIsNoSuspect) {
  const TempDir folder;
  Quarantine living(folder.path(), nullptr);
  const Quarantine::Note note(living, {"work", "family"});
  EXPECT_THAT(Quarantine(folder.path(), nullptr).Records(), testing::IsEmpty());
  EXPECT_FALSE(std::filesystem::is_empty(folder.path()));
  living.StopNoting();
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(Quarantine, OnlyItsOwnRunClearsASuspect) {
  const TempDir folder;
  CrashIn({"work", "family"}, folder);
  Quarantine next(folder.path(), nullptr);
  {
    const Quarantine::Note sibling(next, {"sibling", "family"});
  }
  EXPECT_TRUE(next.Find("work", "family", {}));
  EXPECT_FALSE(next.Find("sibling", "family", {}) || next.FindRefusal("family"));
  {
    const Quarantine::Note own(next, {"work", "family", true});
  }
  EXPECT_FALSE(next.Find("work", "family", {}));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(Quarantine, ARefusalLastsADayAndADamagedRecordIsDropped) {
  const TempDir folder;
  CrashIn({"a", "recent", true, "a.dat", CrashRecord::Now() - std::chrono::hours(23)}, folder);
  CrashIn({"b", "old", true, "b.dat", CrashRecord::Now() - std::chrono::hours(25)}, folder);
  std::ofstream(folder / ".graphkiln-0123456789ab.running") << "graphkiln crash record 1 c";
  const Quarantine next(folder.path(), nullptr);
  EXPECT_EQ(next.Find("sibling", "recent", {}).value_or(CrashRecord()).reproducer, "a.dat");
  EXPECT_FALSE(next.FindRefusal("old"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace graphkiln
