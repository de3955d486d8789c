#include "server/parts/dump_directory.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <set>
#include <thread>

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

namespace fs = std::filesystem;

DumpName NewName(std::string_view name = "n") {
  return {.file = DumpStem("m", name, NewRequestId()) + ".txt"};
}
unsigned ModeOf(const fs::path& path) { return static_cast<unsigned>(fs::status(path).permissions()); }

std::set<fs::path> FilesUnder(const fs::path& folder) {
  std::set<fs::path> paths;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
    paths.insert(entry.path());
  return paths;
}

TEST(DumpDirectory, ModesDoNotDependOnTheUmask) {
  for (const mode_t mask : {0, 022, 0777}) {
    const TempDir folder;
    const mode_t earlier = umask(mask);
    const StatusOr<std::string> path = DumpDirectory(folder / "a/b", kRoomy).Write({"sub", "f"}, "text");
    umask(earlier);
    EXPECT_EQ(ContentOf(Unwrap(path)), "text");
    EXPECT_EQ(ModeOf(*path), 0400);
    for (const char* made : {"a", "a/b", "a/b/sub"}) EXPECT_EQ(ModeOf(folder / made), 0700) << made;
  }
}

TEST(DumpDirectory, LargeAndSmallFilesFromSeveralThreadsEndWithinTheLimit) {
  constexpr size_t kLimit = size_t{8} << 20U;
  const TempDir folder;
  DumpDirectory directory(folder.path(), kLimit);
  {
    std::vector<std::jthread> writers;
    for (const size_t bytes : {kLimit / 4, kLimit / 4, kLimit / 32}) {
      writers.emplace_back([&, content = std::string(bytes, 'x')] {
        for (int i = 0; i < 12; ++i) EXPECT_EQ(ErrorOf(directory.Write(NewName(), content)), "");
      });
    }
  }
  size_t on_disk = 0;
  for (const fs::path& file : FilesUnder(folder.path())) on_disk += fs::file_size(file);
  EXPECT_EQ(directory.bytes(), on_disk);
  EXPECT_LE(on_disk, kLimit);
}

TEST(DumpDirectory, ClosesADirectoryOnlyIfNothingElseUsesIt) {
  const TempDir own;
  const TempDir shared;
  ASSERT_TRUE(WriteFile(shared / "notes.txt", "mine").ok());
  for (const TempDir* folder : {&own, &shared}) {
    chmod(folder->path().c_str(), 0755);
    const DumpDirectory directory(folder->path(), 1);
  }
  EXPECT_EQ(ModeOf(own.path()), 0700);
  EXPECT_EQ(ModeOf(shared.path()), 0755);
  EXPECT_EQ(ContentOf(shared / "notes.txt"), "mine");
}

TEST(DumpDirectory, NoNameLeadsOutside) {
  const TempDir folder;
  DumpDirectory directory(folder / "dumps", kRoomy);
  for (const std::string& name : {std::string("../../up"), std::string("/etc/x"), std::string("a\0b\n", 4),
                                  std::string(5000, 'x'), std::string("\xFF"), std::string()}) {
    const fs::path path =
        Unwrap(directory.Write({.file = DumpStem(name, name, NewRequestId()) + ".txt"}, ""));
    EXPECT_EQ(path.parent_path(), folder / "dumps");
    EXPECT_TRUE(IsUtf8(path.native()));
  }
  EXPECT_THAT(DumpStem("modèle", "../v1.5 b", "id"), testing::StartsWith("modèle._._v1.5_b.2"));
  EXPECT_FALSE(directory.Write({"..", "f"}, "").ok());
  EXPECT_FALSE(directory.Write({"", "../f"}, "").ok());
}

TEST(DumpDirectory, FollowsNoLinkAndReplacesNoFile) {
  const TempDir folder;
  const TempDir outside;
  DumpDirectory directory(folder.path(), kRoomy);
  fs::create_directory_symlink(outside.path(), folder / "sub");
  fs::create_symlink(outside / "target", folder / "link");
  EXPECT_FALSE(directory.Write({"sub", "f"}, "text").ok());
  EXPECT_FALSE(directory.Write({"", "link"}, "text").ok());
  EXPECT_THAT(FilesUnder(outside.path()), IsEmpty());

  const std::string first = Unwrap(directory.Write({"", "f"}, "first"));
  EXPECT_FALSE(directory.Write({"", "f"}, "second").ok());
  EXPECT_EQ(ContentOf(first), "first");
}

TEST(DumpDirectory, TheOldestGoFirstAcrossRestarts) {
  const TempDir folder;
  const std::string tenth(10, 'x');  // It takes a block all the same.
  std::set<fs::path> kept;
  {
    DumpDirectory directory(folder.path(), 12288);
    Unwrap(directory.Write({DumpStem("m", "z", NewRequestId()) + ".graphs", "pass.ir"}, tenth));
    kept = {Unwrap(directory.Write(NewName("y"), tenth)), Unwrap(directory.Write(NewName("x"), tenth))};
  }
  DumpDirectory restarted(folder.path(), 12288);
  kept.insert(Unwrap(restarted.Write(NewName(), tenth)));
  EXPECT_THAT(ErrorOf(restarted.Write(NewName(), std::string(12289, 'x'))), HasSubstr("limit of 12288"));
  EXPECT_EQ(FilesUnder(folder.path()), kept);
}

TEST(DumpDirectory, ACopyWithManyNamesCountsOnceAcrossRestartsAndGoesWithTheLast) {
  const TempDir folder;
  const std::string content(40960, 'x');
  DumpDirectory directory(folder.path(), kRoomy);
  for (int i = 0; i < 10; ++i) Unwrap(directory.Write(NewName(), content, "digest"));
  EXPECT_EQ(directory.bytes(), content.size() + size_t{9} * 1024);
  EXPECT_EQ(DumpDirectory(folder.path(), kRoomy).bytes(), directory.bytes());
  EXPECT_EQ(DumpDirectory(folder.path(), content.size()).bytes(), content.size());
  ASSERT_EQ(FilesUnder(folder.path()).size(), 1);
  EXPECT_EQ(ContentOf(*FilesUnder(folder.path()).begin()), content);
}

TEST(DumpDirectory, ACopyThatWasRemovedOrOpenedUpIsWrittenAnew) {
  const TempDir folder;
  DumpDirectory directory(folder.path(), kRoomy);
  fs::remove(Unwrap(directory.Write(NewName(), "text", "digest")));
  chmod(Unwrap(directory.Write(NewName(), "text", "digest")).c_str(), 0644);
  const std::string path = Unwrap(directory.Write(NewName(), "text", "digest"));
  EXPECT_EQ(ContentOf(path), "text");
  EXPECT_EQ(ModeOf(path), 0400);
}

TEST(DumpDirectory, AnOwnerOverItsShareLosesItsOwnFilesButNoneOfAFolderThatItFills) {
  const TempDir folder;
  DumpDirectory directory(folder.path(), size_t{8} * 4096);
  const std::string kept = Unwrap(directory.Write({.file = "kept", .owner = {"small"}}, ""));
  for (int i = 0; i < 20; ++i) Unwrap(directory.Write({.file = std::to_string(i), .owner = {"large"}}, ""));
  for (int i = 0; i < 7; ++i) Unwrap(directory.Write({"sub", std::to_string(i), {"large"}}, ""));
  EXPECT_THAT(ErrorOf(directory.Write({"sub", "last", {"large"}}, "")), HasSubstr("share"));
  EXPECT_TRUE(fs::exists(kept));
  EXPECT_EQ(FilesUnder(folder / "sub").size(), 7);
}

TEST(DumpDirectory, AFailedWriteLeavesNothing) {
  const TempDir folder;
  DumpDirectory directory(folder.path(), kRoomy);
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit earlier = {};
  getrlimit(RLIMIT_FSIZE, &earlier);
  const rlimit tight = {100, earlier.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tight);
  const StatusOr<std::string> path = directory.Write(NewName(), std::string(1000, 'x'));
  setrlimit(RLIMIT_FSIZE, &earlier);
  EXPECT_THAT(ErrorOf(path), HasSubstr("cannot write"));
  EXPECT_THAT(FilesUnder(folder.path()), IsEmpty());
}

TEST(DumpDirectory, ComesBackAfterBeingRemoved) {
  const TempDir folder;
  DumpDirectory directory(folder / "dumps", kRoomy);
  fs::remove(folder / "dumps");
  EXPECT_EQ(ContentOf(Unwrap(directory.Write(NewName(), "text"))), "text");
}

}  // namespace
}  // namespace graphkiln
