#include "server/parts/waiting_room.h"

#include "tests/support/testing.h"

namespace graphkiln {
namespace {

using namespace std::chrono_literals;

std::shared_ptr<const Ruling> Clearing(uint32_t cleared, uint64_t serial) {
  return std::make_shared<const Ruling>(Ruling{.serial = serial, .by_rank = {{0, {cleared, 5}}}});
}

TEST(WaitingRoom, ACallWaitsForARulingOnItsOwnReport) {
  WaitingRoom room(10);
  room.Hold(1, {{"job"}, {.rank = 0, .serial = 7, .cleared = 2}});
  room.Hold(2, {{"job"}, {.rank = 0, .serial = 7}});
  EXPECT_EQ(room.TakeMet({"job"}, Clearing(5, 6), {}).size(), 0);
  EXPECT_EQ(room.TakeMet({"job"}, Clearing(1, 7), {}).size(), 0);
  EXPECT_EQ(room.TakeMet({"job"}, Clearing(2, 8), {}).size(), 1);
  EXPECT_EQ(room.TakeMet({"job"}, Clearing(5, 9), {}).size(), 1);
}

TEST(WaitingRoom, OneCallerLeavesRoomForAnother) {
  WaitingRoom room(9);
  for (WaitingRoom::Ticket ticket = 0; room.HasRoomFor("ann"); ++ticket) room.Hold(ticket, {{"job", "ann"}});
  EXPECT_EQ(room.calls(), 6);
  EXPECT_TRUE(room.HasRoomFor("bob"));
}

TEST(WaitingRoom, OnlyAWaitThatEndsWithNoNewsIsUndecided) {
  WaitingRoom room(10);
  const WaitingRoom::Clock::time_point start(1h);
  const Awaited all{.rank = 0};
  const auto stalled = Clearing(0, 1);
  for (const auto time : {0s, 1s, 2s}) {
    room.NoteWait({"gives up"}, all, stalled, start + time);
    room.NoteWait({"is cleared"}, all, time < 2s ? stalled : Clearing(1, 2), start + time);
  }
  EXPECT_EQ(room.TakeUndecided(start + 3s).size(), 0);
  const std::vector<WaitingRoom::Undecided> undecided = room.TakeUndecided(start + 5s);
  ASSERT_EQ(undecided.size(), 1);
  EXPECT_EQ(undecided[0].job.name, "gives up");
  EXPECT_EQ(room.jobs(), 0);
}

}  // namespace
}  // namespace graphkiln
