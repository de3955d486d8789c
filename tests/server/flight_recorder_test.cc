#include "server/parts/flight_recorder.h"

#include <thread>

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

FlightRecord RecordOf(const std::string& name, const std::string& text, const std::string& module = "m") {
  const std::string id = NewRequestId();
  return {.module = module,
          .name = name,
          .request_id = id,
          .dump_stem = DumpStem(module, name, id),
          .text = std::make_shared<const std::string>(text)};
}

class Recorder : public testing::Test {
 protected:
  std::vector<std::string> TextsOnDisk() const {
    std::vector<std::string> texts;
    for (const auto& file : std::filesystem::directory_iterator(folder.path()))
      texts.push_back(ContentOf(file));
    std::ranges::sort(texts);
    return texts;
  }

  TempDir folder;
  DumpDirectory directory{folder.path(), kRoomy};
};

TEST_F(Recorder, OffKeepsNothing) {
  FlightRecorder recorder(RecordMode::kOff, kRoomy, &directory);
  EXPECT_EQ(Unwrap(recorder.Add(RecordOf("a", "1"))), "");
  EXPECT_THAT(Unwrap(recorder.Export({})), IsEmpty());
}

TEST_F(Recorder, OnFailureExportsEachRecordOnce) {
  FlightRecorder recorder(RecordMode::kOnFailure, kRoomy, &directory);
  Unwrap(recorder.Add(RecordOf("a", "1")));
  Unwrap(recorder.Add(RecordOf("a", "2")));
  EXPECT_THAT(TextsOnDisk(), IsEmpty());
  EXPECT_TRUE(recorder.ExportUnwritten().ok());
  EXPECT_TRUE(recorder.ExportUnwritten().ok());
  EXPECT_THAT(TextsOnDisk(), ElementsAre("1", "2"));
}

TEST_F(Recorder, OneThatDoesNotFitOnDiskHoldsNoOtherBack) {
  DumpDirectory small(folder.path(), 4096);
  FlightRecorder recorder(RecordMode::kOnFailure, kRoomy, &small);
  Unwrap(recorder.Add(RecordOf("huge", std::string(5000, 'x'))));
  Unwrap(recorder.Add(RecordOf("a", "1")));
  EXPECT_FALSE(recorder.ExportUnwritten().ok());
  EXPECT_THAT(TextsOnDisk(), ElementsAre("1"));
}

TEST_F(Recorder, ExportOnDemandPicksByKeyAndRestoresWhatWasDeleted) {
  FlightRecorder recorder(RecordMode::kOnFailure, kRoomy, &directory);
  Unwrap(recorder.Add(RecordOf("a", "1")));
  Unwrap(recorder.Add(RecordOf("b", "2")));
  EXPECT_THAT(Unwrap(recorder.Export({.module = "other"})), IsEmpty());
  std::filesystem::remove(Unwrap(recorder.Export({.name = "b"})).at(0).path);
  Unwrap(recorder.Export({"m", "b"}));
  EXPECT_THAT(TextsOnDisk(), ElementsAre("2"));
}

TEST_F(Recorder, MemoryKeepsTheLatest) {
  FlightRecorder recorder(RecordMode::kOnFailure, 25'000, nullptr);
  for (const char* name : {"a", "b", "c"}) Unwrap(recorder.Add(RecordOf(name, std::string(10'000, *name))));
  EXPECT_THAT(ErrorOf(recorder.Add(RecordOf("huge", std::string(25'000, 'x')))), HasSubstr("limit of 25000"));
  EXPECT_THAT(recorder.Find({}), ElementsAre(testing::Field(&FlightRecord::name, "b"),
                                             testing::Field(&FlightRecord::name, "c")));
  EXPECT_THAT(ErrorOf(recorder.Export({})), HasSubstr("--dump-dir"));
}

TEST_F(Recorder, EqualTextsAreHeldAndWrittenOnce) {
  FlightRecorder recorder(RecordMode::kAlways, kRoomy, &directory);
  const std::string text(kRoomy / 4, 'x');
  for (int rank = 0; rank < 20; ++rank) Unwrap(recorder.Add(RecordOf(std::to_string(rank), text)));
  EXPECT_LT(recorder.bytes(), 2 * text.size());
  EXPECT_LT(directory.bytes(), 2 * text.size());
  EXPECT_EQ(recorder.size(), 20);
  EXPECT_EQ(TextsOnDisk(), std::vector(20, text));
}

TEST_F(Recorder, AModuleOverItsSharePushesOutOnlyItsOwn) {
  FlightRecorder recorder(RecordMode::kOnFailure, 50'000, nullptr);
  Unwrap(recorder.Add(RecordOf("a", std::string(15'000, 'x'), "small")));
  for (int i = 0; i < 100; ++i) Unwrap(recorder.Add(RecordOf("a", std::string(3000 + i, 'x'), "large")));
  EXPECT_THAT(ErrorOf(recorder.Add(RecordOf("a", std::string(45'000, 'x'), "huge"))), HasSubstr("share"));
  EXPECT_EQ(recorder.Find({.module = "small"}).size(), 1);
  EXPECT_EQ(recorder.Find({.module = "large"}).back().text->size(), 3099);
  EXPECT_LE(recorder.bytes(), 50'000);
}

TEST_F(Recorder, ThreadsWithOneNameLoseNothing) {
  FlightRecorder recorder(RecordMode::kAlways, kRoomy, &directory);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 25; ++i) EXPECT_TRUE(recorder.Add(RecordOf("same", "text")).ok());
    });
  }
  threads.clear();
  EXPECT_EQ(TextsOnDisk(), std::vector<std::string>(100, "text"));
  EXPECT_EQ(recorder.Find({}).size(), 100);
}

}  // namespace
}  // namespace graphkiln
