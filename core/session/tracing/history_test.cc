#include "core/session/tracing/history.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <random>
#include <utility>

namespace weft::tracing {
namespace {

constexpr int64_t kMicrosecond = 1000;
constexpr int64_t kSecond = 1'000'000'000;

// A worker's clock, as a function of the client's.
struct Clock {
  int64_t At(int64_t time) const { return offset + time + static_cast<int64_t>(drift * time); }
  RoundTrip Trip(int64_t asked, int64_t there, int64_t back) const {
    return {asked, At(asked + there), asked + there + back};
  }

  int64_t offset = 0;
  double drift = 0;
};

TEST(ClockMapTest, LeavesASharedClockAlone) {
  const ClockMap map(
      std::vector{Clock().Trip(kSecond, 900, 100), Clock().Trip(2 * kSecond, 1, 80)});
  EXPECT_EQ(map.ToClient(kSecond + 123), kSecond + 123);
  EXPECT_EQ(map.offset(), 0);
}

TEST(ClockMapTest, FollowsDriftAndIgnoresSlowTrips) {
  const Clock clock{.offset = 86400 * kSecond, .drift = 80e-6};  // 8 ms in all.
  constexpr int64_t kLeg = 10 * kMicrosecond;
  const ClockMap map(std::vector{clock.Trip(0, kLeg, kLeg), clock.Trip(kSecond, kSecond / 10, kLeg),
                                 clock.Trip(99 * kSecond, kLeg, kSecond / 10),
                                 clock.Trip(100 * kSecond, kLeg, kLeg)});
  for (int64_t time = 0; time <= 100 * kSecond; time += kSecond) {
    EXPECT_LE(std::abs(map.ToClient(clock.At(time)) - time), kLeg) << time;
  }
  EXPECT_EQ(map.offset(), clock.offset);
  EXPECT_EQ(map.error(), kLeg);
}

TEST(CausalOrderTest, DelaysOnlyWhatFollowsAnEarlyArrival) {
  const std::vector<CausalOrder::Message> messages = {{0, 1, 5000, 4000}};
  const CausalOrder order(2, messages);
  EXPECT_EQ(order.Adjust(0, 9000), 9000);
  EXPECT_EQ(order.Adjust(1, 3999), 3999);
  EXPECT_EQ(order.Adjust(1, 4000), 5000 + CausalOrder::kLeastTransit);
  EXPECT_EQ(order.Adjust(1, 4500), 5500 + CausalOrder::kLeastTransit);
}

// Writes one round's logs.
class Logs {
 public:
  explicit Logs(int members) : logs_(members) {
    for (Log& log : logs_) log.add_texts("x");
  }

  Log& operator[](int member) { return logs_[member]; }

  void AddTransfer(int from, int to, uint64_t key, int64_t sent, int64_t arrived) {
    AddEnd(from, to, key, sent).set_is_arrival(false);
    AddEnd(to, from, key, arrived).set_is_arrival(true);
  }

  void AddSpan(int member, int64_t begin, int64_t end) {
    Log::Span& span = *logs_[member].add_spans();
    span.set_begin(begin);
    span.set_end(end);
  }

  Round ToRound(int epoch = 0) const {
    Round round{.epoch = epoch, .shares = std::vector<Round::Share>(logs_.size())};
    for (int i = 0; i < std::ssize(logs_); ++i) {
      EXPECT_TRUE(round.SetLog(i, logs_[i].SerializeAsString()));
    }
    return round;
  }

 private:
  Log::Tensor& AddEnd(int member, int peer, uint64_t key, int64_t time) {
    Log::Tensor& tensor = *logs_[member].add_tensors();
    tensor.set_peer(peer);
    tensor.set_key(key);
    tensor.set_time(time);
    return tensor;
  }

  std::vector<Log> logs_;
};

bool IsWhole(const Timeline::Transfer& transfer) {
  return transfer.sent && transfer.arrived && *transfer.sent < *transfer.arrived;
}

// Transfers take a microsecond, and lopsided round trips leave each clock up to fifty out.
TEST(HistoryTest, KeepsCausesBeforeEffectsWhateverTheClocks) {
  constexpr int kWorkers = 3;
  constexpr int kRounds = 5;
  constexpr int kHops = 100;
  constexpr int64_t kHop = kSecond / kHops;
  for (int seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
    std::vector<Clock> clocks(kWorkers + 1);
    for (int i = 0; i < kWorkers; ++i)
      clocks[i] = {below(1000 * kSecond), (below(101) - 50) * 1e-6};

    History history(1'000'000);
    int64_t now = kSecond;
    for (int round = 0; round <= kRounds; ++round) {
      Logs logs(kWorkers + 1);
      for (int hop = 0; round > 0 && hop < kHops; ++hop, now += kHop) {
        const int from = static_cast<int>(below(kWorkers + 1));
        const int to = static_cast<int>((from + 1 + below(kWorkers)) % (kWorkers + 1));
        const int64_t arrived = clocks[to].At(now + kMicrosecond);
        logs.AddTransfer(from, to, now, clocks[from].At(now), arrived);
        logs.AddSpan(to, arrived + 1, arrived + 500);
      }
      Round collected = logs.ToRound();
      for (int i = 0; i < kWorkers; ++i) {
        const int64_t there = below(100 * kMicrosecond);
        collected.AddTrip(i, clocks[i].Trip(now, there, (100 * kMicrosecond) - there));
      }
      history.Add(std::move(collected));
    }

    Timeline timeline = std::move(history).Finish({"a", "b", "c", "client"});
    ASSERT_EQ(timeline.transfers.size(), kRounds * kHops);
    ASSERT_TRUE(std::ranges::all_of(timeline.transfers, IsWhole));
    std::ranges::sort(timeline.transfers, {}, &Timeline::Transfer::sent);
    std::ranges::sort(timeline.spans, {}, &Timeline::Span::begin);
    for (int i = 0; i < kRounds * kHops; ++i) {
      EXPECT_LE(timeline.transfers[i].arrived, timeline.spans[i].begin);
      EXPECT_LT(std::abs(*timeline.transfers[i].sent - (i * kHop)), 500 * kMicrosecond);
    }
  }
}

TEST(HistoryTest, PartsTheEndsOfATransferThatNoClocksExplain) {
  Logs logs(2);
  logs.AddTransfer(0, 1, 1, 2000, 1000);
  logs.AddTransfer(1, 0, 2, 2000, 1000);
  History history(100);
  history.Add(logs.ToRound());
  const Timeline timeline = std::move(history).Finish({"a", "client"});
  EXPECT_EQ(timeline.transfers.size(), 3);
  EXPECT_EQ(std::ranges::count_if(timeline.transfers, IsWhole), 1);
}

TEST(HistoryTest, KeepsEpochsApart) {
  History history(100);
  for (const int epoch : {1, 2}) {
    Logs logs(2);
    logs.AddTransfer(0, 1, /*key=*/7, epoch * kSecond, (epoch * kSecond) + kMicrosecond);
    history.Add(logs.ToRound(epoch));
  }
  const Timeline timeline = std::move(history).Finish({"a", "client"});
  EXPECT_EQ(std::ranges::count_if(timeline.transfers, IsWhole), 2);
}

TEST(HistoryTest, KeepsTheLatestRoundsAndSaysWhatItDropped) {
  History history(250);
  for (int64_t round = 0; round < 10; ++round) {
    Logs logs(1);
    for (int i = 0; i < 100; ++i) logs.AddSpan(0, round * kSecond, (round * kSecond) + round);
    logs[0].set_dropped(2);
    history.Add(logs.ToRound());
  }
  const Timeline timeline = std::move(history).Finish({"client"});
  ASSERT_EQ(timeline.spans.size(), 300);
  EXPECT_EQ(timeline.spans[0].begin, 0);
  EXPECT_EQ(timeline.spans[0].end, 7);
  EXPECT_EQ(timeline.omissions,
            (std::vector<std::string>{
                "the trace lacks the first 700 events, as it keeps about the last 250",
                "the trace has gaps: 20 events came faster than they could be collected"}));
}

TEST(HistoryTest, RefusesMalformedAnswers) {
  void (*const damages[])(Log&) = {
      [](Log& log) { log.add_spans()->set_name(1); },
      [](Log& log) { log.add_spans()->set_begin(1); },
      [](Log& log) { log.add_unfinished()->set_op(1); },
      [](Log& log) { log.add_unfinished()->set_end(INT64_MAX); },
      [](Log& log) { log.add_tensors()->set_name(1); },
      [](Log& log) { log.add_tensors()->set_peer(2); },
      [](Log& log) { log.add_tensors()->set_peer(-1); },
      [](Log& log) { log.add_tensors()->set_time(-1); },
  };
  Round round = Logs(2).ToRound();
  for (const auto damage : damages) {
    Logs logs(1);
    damage(logs[0]);
    EXPECT_FALSE(round.SetLog(0, logs[0].SerializeAsString()));
  }
  EXPECT_FALSE(round.SetLog(0, "\xff"));
  EXPECT_FALSE(round.AddTrip(0, {0, INT64_MIN, 1}));
}

}  // namespace
}  // namespace weft::tracing
