// gdr under real Hosts.

#include <gmock/gmock.h>

#include <cstdlib>
#include <vector>

#include "core/comm/test_cluster.h"
#include "core/tensor/simulated_device.h"
#include "plugins/gdr/tests/node.h"

namespace weft::plugin::gdr {
namespace {

using comm::Get;
using comm::IsPattern;
using comm::Members;
using comm::Pattern;
using comm::TestCluster;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Settings go in variables, since a Host that is given one insists that its transport works.
class GroupTest : public ::testing::Test {
 protected:
  GroupTest() {
    setenv("WEFT_GDR_TIMEOUT_MS", "30000", 1);
    setenv("WEFT_GDR_VERBS_LIBRARY", ShimSettings()["verbs_library"].c_str(), 1);
    setenv("WEFT_GDR_CM_LIBRARY", ShimSettings()["cm_library"].c_str(), 1);
  }
  ~GroupTest() override {
    for (const char* name :
         {"WEFT_GDR_TIMEOUT_MS", "WEFT_GDR_VERBS_LIBRARY", "WEFT_GDR_CM_LIBRARY"}) {
      unsetenv(name);
    }
  }

  VerbsShim& shim_ = FreshShim();
};

TEST_F(GroupTest, HasFiveThousandTensorsInFlightEachWayFromOneThread) {
  constexpr uint64_t kCount = 5000;
  constexpr int64_t kSize = 4096;
  TestCluster cluster(1, {});
  comm::GroupOptions options = cluster.Options({"gdr"});
  options.window = kCount;
  ASSERT_OK_AND_ASSIGN(const Members members, cluster.Form(options));
  for (const int rank : {0, 1}) {
    const std::shared_ptr<Allocator> arena = members[rank]->group().ExportAllocator(1 - rank, {});
    for (uint64_t id = 0; id < kCount; ++id) {
      (void)members[rank]->Send(1 - rank, {1, id},
                                Pattern(kSize, 2 * id + rank, id % 2 ? *arena : SystemAllocator()));
    }
  }
  ASSERT_TRUE(testing::Eventually(
      [&] { return members[0]->pins() == kCount && members[1]->pins() == kCount; }));
  std::vector<Future<Tensor>> received;
  for (uint64_t id = 0; id < kCount; ++id) {
    for (const int from : {0, 1}) received.push_back(members[1 - from]->Recv(from, {1, id}));
  }
  for (size_t i = 0; i < received.size(); ++i) ASSERT_TRUE(IsPattern(Get(received[i]), kSize, i));
  EXPECT_TRUE(testing::Eventually([&] { return members[0]->pins() + members[1]->pins() == 0; }));
}

TEST_F(GroupTest, PutsATensorOfUpToOneKibibyteInItsOffer) {
  TestCluster cluster(1, {});
  ASSERT_OK_AND_ASSIGN(const Members members, cluster.Form(cluster.Options({"gdr"})));
  for (const uint64_t size : {1024, 1025}) {
    ASSERT_OK(Get(members[0]->Send(1, {1, size}, Pattern(size, size))));
    EXPECT_TRUE(IsPattern(Get(members[1]->Recv(0, {1, size})), size, size));
  }
  const comm::PeerStats stats = members[1]->StatsFor(0);
  EXPECT_EQ(stats.transport, "gdr");
  EXPECT_EQ(stats.bytes_inline, 1024);
  EXPECT_EQ(stats.bytes_copied, 1025);
}

TEST_F(GroupTest, CarriesATensorFromGpuToGpuWithNoCopy) {
  constexpr int64_t kSize = 100'000;
  shim_.has_dma_buf = true;
  const std::shared_ptr<SimulatedDevice> gpus[] = {SimulatedDevice::Create({.index = 0}),
                                                   SimulatedDevice::Create({.index = 1})};
  TestCluster cluster(1, {},
                      [&](int rank, comm::HostOptions& options) { options.device = gpus[rank]; });
  ASSERT_OK_AND_ASSIGN(const Members members, cluster.Form(cluster.Options({"gdr"})));
  ASSERT_OK_AND_ASSIGN(const Tensor sent, Tensor::Allocate(DType::kUint8, {kSize}, *gpus[0]));
  gpus[0]->Launch([&] { Fill({gpus[0]->Reveal(sent.data(), kSize), kSize}, 1); });
  ASSERT_OK(Get(members[0]->Send(1, {1, 1}, sent)));
  ASSERT_OK_AND_ASSIGN(const Tensor received,
                       Get(members[1]->Recv(0, {1, 1}, {.to_device = true})));
  EXPECT_TRUE(Holds({gpus[1]->Reveal(received.data(), kSize), kSize}, 1));
  EXPECT_EQ(members[1]->StatsFor(0).device_transport, "gdr");
  EXPECT_EQ(gpus[0]->counts().copies + gpus[1]->counts().copies, 0);
  EXPECT_EQ(gpus[1]->counts().flushes, 1);
}

TEST_F(GroupTest, FallsBackFromACardThatRefusesQueuePairsAndSaysWhy) {
  // No transport is named, and shm is not among this test's plugins. The card refuses: from
  // the start; after each Host's first; and after one end of the connection has its own.
  for (const int granted : {0, 2, 4}) {
    SCOPED_TRACE(granted);
    shim_.queue_pairs_left = granted;
    TestCluster cluster(1, {});
    ASSERT_OK_AND_ASSIGN(const Members members, cluster.Form(cluster.Options()));
    ASSERT_OK(Get(members[0]->Send(1, {1, 1}, Pattern(5000, 1))));
    EXPECT_TRUE(IsPattern(Get(members[1]->Recv(0, {1, 1})), 5000, 1));
    const comm::PeerStats stats = members[1]->StatsFor(0);
    EXPECT_EQ(stats.transport, "grpc");
    EXPECT_THAT(stats.rejected, ElementsAre(AllOf(HasSubstr("gdr: "),
                                                  HasSubstr("cannot make a queue pair on rxe"))));
    EXPECT_FAILS(cluster.Form(cluster.Options({"gdr"})), "cannot make a queue pair");
  }
}

}  // namespace
}  // namespace weft::plugin::gdr
