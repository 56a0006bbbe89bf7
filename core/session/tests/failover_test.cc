// A Session and a Group whose transport breaks while their workers live.

#include <thread>

#include "core/comm/fragile_transport.h"
#include "core/session/tests/cluster_fixture.h"

namespace weft::testing {
namespace {

using comm::FragileTransport;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

class ThreadsFailover : public ClusterTest {
 protected:
  // "fragile", which is shm, and whole again.
  static FragileTransport& Fragile() {
    static auto* const fragile =
        new FragileTransport(*TransportRegistry::Default(), "fragile", "shm");
    fragile->Mend();
    return *fragile;
  }

  const Names transports_ = {"fragile", "inproc"};
};

TEST_F(ThreadsFailover, ASessionAndItsBuffersGoOnOverTheNextTransport) {
  constexpr int64_t kSize = 10'000;
  int failures = 0;
  for (int moment = 1; moment <= 24 && !HasFailure(); ++moment) {
    SCOPED_TRACE(moment);
    FragileTransport& fragile = Fragile();
    ASSERT_OK_AND_ASSIGN(const Cluster cluster, Cluster::InProcess(2, {.transports = transports_,
                                                                       .threads = 1,
                                                                       .connect_timeout = kPatience,
                                                                       .peer_timeout = kPatience}));
    const Session session = Load(TwoStages(), cluster);
    const Buffer kept = session.RunAsync({{"x", Filled({kSize}, 0)}}).value()[0];
    ASSERT_OK(kept.ready().Await());

    fragile.BreakAt(moment, static_cast<FragileTransport::Way>(moment % 4));
    for (float x = 0; x < 10; ++x) {
      const auto outputs = session.Run({{"x", Filled({kSize}, x)}}, {.timeout = kPatience});
      if (outputs.ok()) {
        ASSERT_EQ(First(outputs), Floats(kSize, (x + 1) * 2));
        continue;
      }
      ++failures;
      EXPECT_TRUE(absl::IsUnavailable(outputs.status()));
      EXPECT_FAILS(outputs, "worker ", "over fragile", "they now use inproc");
    }
    EXPECT_EQ(First(session.Run({{"x", kept}})), Floats(kSize, 6));
    for (const auto& [worker, peer] : {std::pair(0, 1), {1, 0}, {0, -1}, {1, -1}}) {
      const PeerStats stats = TrafficOf(cluster, worker, peer);
      EXPECT_EQ(stats.transport, "inproc");
      EXPECT_EQ(stats.rejected, Names{"fragile: it broke (the cable was pulled)"});
    }
    EXPECT_TRUE(Eventually([&] { return TrafficOf(cluster, 0, 1).pins == 0; }));
  }
  EXPECT_GT(failures, 0);
}

// These ranks meet over gRPC, as the transport is none that Group::Local knows.
using GroupFailover = ThreadsFailover;

TEST_F(GroupFailover, AGroupsLaterCollectivesSucceedOnEveryRank) {
  constexpr int kRanks = 3;
  constexpr int kRounds = 12;
  std::atomic<int> failures = 0;
  for (int moment = 1; moment <= 96 && !HasFailure(); moment += 3) {
    SCOPED_TRACE(moment);
    FragileTransport& fragile = Fragile();
    ASSERT_OK_AND_ASSIGN(
        const std::vector<Group> ranks,
        Group::Local(kRanks,
                     {.transports = transports_, .peer_timeout = kPatience, .timeout = kPatience}));
    fragile.BreakAt(moment, static_cast<FragileTransport::Way>(moment % 4));
    const auto work = [&](const Group& group) {
      for (int round = 0; round < kRounds; ++round) {
        // Some fit in a ballot, and some take a second hop.
        const int64_t size = round % 2 == 0 ? 200'000 : 1000;
        const Tensor tensor = Filled({size}, static_cast<float>(group.rank() + round));
        const absl::Status status = group.AllReduce(tensor).Await();
        if (status.ok() || round == kRounds - 1) {
          ASSERT_OK(status);
          ASSERT_EQ(tensor.ToVector<float>(), Floats(size, static_cast<float>(3 + (3 * round))));
        } else {
          ++failures;
          EXPECT_FAILS(status, "over fragile, which broke");
        }
      }
    };
    std::vector<std::jthread> threads;
    for (const Group& group : ranks) threads.emplace_back(work, group);
  }
  EXPECT_GT(failures, 0);
}

}  // namespace
}  // namespace weft::testing
