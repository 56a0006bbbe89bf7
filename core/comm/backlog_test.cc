#include "core/comm/backlog.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>
#include <set>

#include "core/base/testing.h"
#include "core/comm/liveness.h"

namespace weft::comm {
namespace {

// One end of a pair. Its frames are credits, which count from 1.
struct End {
  void Say() { frames.Add(CreditFrame{++said}); }

  void Take() {
    if (!batch.empty() || frames.empty()) return;
    backlog.Take(batch);
    for (const std::string& message : batch) {
      wire.push_back(message);
      buffers.insert(message.data());
    }
  }

  void HearOneFrom(End& other) {
    if (other.wire.empty()) return;
    for (Reader reader(other.wire.front()); !reader.empty();) {
      const Frame frame = ReadFrame(reader).value();
      if (const auto* ack = std::get_if<AckFrame>(&frame)) {
        EXPECT_OK(backlog.OnAck(*ack));
      } else {
        EXPECT_EQ(std::get<CreditFrame>(frame).count, ++heard);
      }
    }
    backlog.OnReceived(other.wire.front().size());
    other.wire.pop_front();
  }

  void FlushTo(End& other) {
    backlog.Keep(batch);
    Take();
    backlog.Keep(batch);
    while (!wire.empty()) other.HearOneFrom(*this);
  }

  FrameQueue frames;
  Backlog backlog{frames};
  std::vector<std::string> batch;
  std::deque<std::string> wire;
  std::set<const void*> buffers;
  uint32_t said = 0;
  uint32_t heard = 0;
};

TEST(Backlog, NothingIsLostOrRepeatedWheneverTheLinkIsReplaced) {
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    End ends[2];
    for (int turn = 0; turn < 3000; ++turn) {
      const int side = static_cast<int>(random() % 2);
      End& end = ends[side];
      const auto dice = random() % 200;
      if (dice < 50) {
        end.Say();
      } else if (dice < 100) {
        end.Take();
      } else if (dice < 150) {
        end.backlog.Keep(end.batch);
      } else if (dice < 199) {
        end.HearOneFrom(ends[1 - side]);
      } else {
        for (const int i : {0, 1}) {
          ends[i].wire.clear();
          ASSERT_OK(ends[i].backlog.Rewind(ends[1 - i].backlog.counts().received));
        }
      }
    }
    for (const int i : {0, 1}) {
      ends[i].FlushTo(ends[1 - i]);
      ASSERT_EQ(ends[1 - i].heard, ends[i].said);
    }
  }
}

TEST(Backlog, ASteadyExchangeKeepsFewMessagesAndReusesTheirBuffers) {
  for (const bool answers : {false, true}) {
    End sender;
    End receiver;
    for (int i = 0; i < 10'000; ++i) {
      sender.Say();
      sender.FlushTo(receiver);
      if (answers) receiver.Say();
      receiver.FlushTo(sender);
      ASSERT_LE(sender.backlog.size(), Backlog::kMostUnacknowledged);
      ASSERT_LE(receiver.backlog.size(), Backlog::kMostUnacknowledged);
    }
    EXPECT_LE(sender.buffers.size(), Backlog::kMostUnacknowledged);
    // Acknowledgements ride with the answers, if there are any.
    EXPECT_EQ(receiver.backlog.counts().sent,
              answers ? 10'000 : 10'000 / Backlog::kMostUnacknowledged);
  }
}

TEST(Backlog, LargeMessagesAreAcknowledgedSooner) {
  End end;
  end.backlog.OnReceived(Backlog::kMostUnacknowledgedBytes - 1);
  EXPECT_TRUE(end.frames.empty());
  end.backlog.OnReceived(1);
  EXPECT_FALSE(end.frames.empty());
}

TEST(Backlog, RefusesCountsThatCannotBeTrue) {
  End sender;
  End receiver;
  sender.Say();
  sender.FlushTo(receiver);
  EXPECT_FAILS(sender.backlog.OnAck({2}), "acknowledged 2", "sent 1");
  EXPECT_FAILS(sender.backlog.Rewind(2), "counted 2");
  EXPECT_OK(sender.backlog.OnAck({1}));
  EXPECT_FAILS(sender.backlog.Rewind(0), "had acknowledged 1");
}

TEST(LinkWatch, OnlyALinkThatBothEndsAttendAndThatDeliversNothingIsCut) {
  LinkWatch watch(absl::Seconds(5));  // Ten heartbeats.
  for (int idle = 0; idle < 50; ++idle) ASSERT_FALSE(watch.IsCut(0, 0, /*both_polled=*/true));
  for (uint64_t slow = 0; slow < 50; ++slow) ASSERT_FALSE(watch.IsCut(100, slow / 9, true));
  for (int busy = 0; busy < 50; ++busy) ASSERT_FALSE(watch.IsCut(100, 6, /*both_polled=*/false));
  for (int cut = 1; cut < 10; ++cut) ASSERT_FALSE(watch.IsCut(100, 6, true));
  EXPECT_TRUE(watch.IsCut(100, 6, true));
}

}  // namespace
}  // namespace weft::comm
