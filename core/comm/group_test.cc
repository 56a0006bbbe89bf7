// Whole Groups, over each transport that COMM_TEST_TRANSPORTS names.

#include "core/comm/group.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <random>
#include <thread>

#include "core/base/topology.h"
#include "core/base/units.h"
#include "core/comm/test_cluster.h"
#include "core/tensor/memory_pool.h"

namespace weft::comm {
namespace {

using testing::Eventually;

constexpr int kClient = 2;
constexpr int64_t kLarge = 5000;  // Too large to ride inside an offer.

class GroupTest : public ::testing::TestWithParam<std::string> {
 protected:
  static HostOptions Hosts(bool spin = false) {
    return {.bootstrap = GetParam() == "grpc" ? "grpc" : "inproc",
            .spin = spin,
            .patience = absl::Microseconds(spin ? 50 : 0)};
  }

  absl::StatusOr<Members> Form(int window = 256) {
    GroupOptions options = cluster_.Options({GetParam()});
    options.window = window;
    return cluster_.Form(options);
  }

  static bool NothingIsPinned(const Members& members) {
    return Eventually([&] {
      return std::ranges::all_of(members, [](const auto& member) { return member->pins() == 0; });
    });
  }

  TestCluster cluster_{2, Hosts()};
};

TEST_P(GroupTest, TensorsOfAnySizeCrossEveryPairWhicheverSideComesFirst) {
  ASSERT_OK_AND_ASSIGN(const Members m, Form());
  uint64_t id = 0;
  for (const auto& [from, to] : {std::pair{0, 1}, {1, 0}, {kClient, 0}, {1, kClient}}) {
    for (const int64_t size : {0, 1, 1024, 1025, (3 << 20) + 1}) {
      const Future<Tensor> early = m[to]->Recv(from, {1, ++id});
      ASSERT_OK(Get(m[from]->Send(to, {1, id}, Pattern(size, id))));
      ASSERT_OK(Get(m[from]->Send(to, {2, id}, Pattern(size, ~id))));
      EXPECT_TRUE(IsPattern(Get(early), size, id));
      EXPECT_TRUE(IsPattern(Get(m[to]->Recv(from, {2, id})), size, ~id));
    }
    const PeerStats stats = m[to]->StatsFor(from);
    EXPECT_EQ(stats.transport, GetParam());
    EXPECT_EQ(stats.bytes_inline, 2 * 1025);
    EXPECT_EQ(stats.bytes_copied, 2 * (1026 + (3 << 20)));
    EXPECT_EQ(m[from]->StatsFor(to).bytes_sent, stats.bytes_inline + stats.bytes_copied);
  }
  EXPECT_TRUE(NothingIsPinned(m));
}

TEST_P(GroupTest, ScalarsAndEmptyShapesKeepTheirTypes) {
  ASSERT_OK_AND_ASSIGN(const Members m, Form());
  m[0]->Send(1, {1, 1}, Tensor::Scalar(2.5));
  m[0]->Send(1, {1, 2}, Tensor::Of<float>({3, 0}, {}));
  ASSERT_OK_AND_ASSIGN(const Tensor scalar, Get(m[1]->Recv(0, {1, 1})));
  ASSERT_OK_AND_ASSIGN(const Tensor empty, Get(m[1]->Recv(0, {1, 2})));
  EXPECT_EQ(scalar.rank(), 0);
  EXPECT_EQ(scalar.values<double>()[0], 2.5);
  EXPECT_EQ(empty.type_string(), "float32 [3,0]");
}

TEST_P(GroupTest, MessagesOfAnySizeArriveInOrder) {
  ASSERT_OK_AND_ASSIGN(const Members m, Form());
  std::vector<TestMember::Message> expected;
  for (const size_t size : {0, 1, 65'000, 65'536, 1'000'000, 0, 7}) {
    expected.emplace_back(0, std::string(size, static_cast<char>('a' + expected.size())));
    m[0]->group().Post(1, expected.back().second);
  }
  ASSERT_TRUE(Eventually([&] { return m[1]->messages().size() == expected.size(); }));
  EXPECT_TRUE(m[1]->messages() == expected);
}

TEST_P(GroupTest, WorkersConnectOnlyWhenNeededAndMayDialAtOnce) {
  for (int round = 0; round < 10; ++round) {
    ASSERT_OK_AND_ASSIGN(const Members m, Form());
    EXPECT_EQ(m[0]->group().stats().size(), 1);
    std::jthread other([&] { EXPECT_OK(Get(m[1]->Connect(0))); });
    EXPECT_OK(Get(m[0]->Connect(1)));
    m[1]->Send(0, {1, 1}, Pattern(kLarge, round));
    EXPECT_TRUE(IsPattern(Get(m[0]->Recv(1, {1, 1})), kLarge, round));
    other.join();
    m[kClient]->group().Close(absl::OkStatus());
  }
}

TEST_P(GroupTest, WithAWindowOfOneReceivesInReverseOrderFinish) {
  ASSERT_OK_AND_ASSIGN(const Members m, Form(/*window=*/1));
  const auto size = [](uint64_t id) { return id % 2 == 0 ? kLarge : 8; };
  std::vector<Future<>> sends;
  for (uint64_t id = 0; id < 20; ++id)
    sends.push_back(m[0]->Send(1, {1, id}, Pattern(size(id), id)));
  ASSERT_OK(Get(sends[0]));
  EXPECT_FALSE(sends[1].is_ready());
  for (uint64_t id = 20; id-- > 0;) {
    ASSERT_TRUE(IsPattern(Get(m[1]->Recv(0, {1, id})), size(id), id));
  }
  EXPECT_OK(Get(AllOf(sends)));
  EXPECT_TRUE(NothingIsPinned(m));
}

TEST_P(GroupTest, FiveThousandTensorsInFlightEachWayArriveOnTheSameThreads) {
  constexpr uint64_t kCount = 5000;
  ASSERT_OK_AND_ASSIGN(const Members m, Form());
  ASSERT_OK(Get(m[0]->Connect(1)));
  const int threads = ReadProcessUsage().threads;
  for (uint64_t id = 0; id < kCount; ++id) {
    for (const int rank : {0, 1}) m[rank]->Send(1 - rank, {1, id}, Pattern(2048, (2 * id) + rank));
  }
  std::vector<Future<Tensor>> received;
  for (uint64_t seed = 2 * kCount; seed-- > 0;) {
    const int from = seed % 2;
    received.push_back(m[1 - from]->Recv(from, {1, seed / 2}));
  }
  for (uint64_t i = 0; i < received.size(); ++i) {
    ASSERT_TRUE(IsPattern(Get(received[i]), 2048, received.size() - 1 - i));
  }
  EXPECT_TRUE(NothingIsPinned(m));
  // gRPC sizes its own pool.
  if (GetParam() != "grpc") {
    EXPECT_LE(ReadProcessUsage().threads, threads);
  }
}

TEST_P(GroupTest, AReceiveThatCannotTakeItsTensorFailsAloneAndReleasesIt) {
  ASSERT_OK_AND_ASSIGN(const Members m, Form(/*window=*/1));
  for (uint64_t id = 0; id < 3; ++id) m[0]->Send(1, {1, id}, Pattern(kMiB, id));
  const auto tight = std::make_shared<MemoryPool>(kKiB);
  EXPECT_TRUE(absl::IsResourceExhausted(Get(m[1]->Recv(0, {1, 0}, {.allocator = tight})).status()));
  EXPECT_FAILS(Get(m[1]->Recv(0, {1, 1}, {.destination = Pattern(4, 0)})), "worker 0", "uint8 [4]");
  const Tensor destination = Pattern(kMiB, 0);
  ASSERT_OK(Get(m[1]->Recv(0, {1, 2}, {.destination = destination})));
  EXPECT_TRUE(IsPattern(destination, kMiB, 2));
  EXPECT_TRUE(NothingIsPinned(m));
}

TEST_P(GroupTest, AnAbortFailsOneStepAndReleasesItsOffersWheneverTheyCome) {
  ASSERT_OK_AND_ASSIGN(const Members m, Form(/*window=*/2));
  ASSERT_OK(Get(m[0]->Send(1, {1, 0}, Pattern(kLarge, 0))));
  const Future<Tensor> waiting = m[1]->Recv(0, {1, 99});
  m[1]->group().AbortStep(1, absl::InternalError("a kernel failed"));
  EXPECT_FAILS(Get(waiting), "a kernel failed");
  EXPECT_FAILS(Get(m[1]->Send(0, {1, 0}, Pattern(1, 0))), "a kernel failed");
  for (uint64_t id = 1; id < 10; ++id) ASSERT_OK(Get(m[0]->Send(1, {1, id}, Pattern(kLarge, id))));
  ASSERT_OK(Get(m[0]->Send(1, {2, 0}, Pattern(kLarge, 0))));
  m[1]->group().RetireStepsBelow(3);
  EXPECT_FAILS(Get(m[1]->Recv(0, {2, 0})), "step 2 is over");
  m[0]->Send(1, {3, 0}, Pattern(kLarge, 3));
  EXPECT_TRUE(IsPattern(Get(m[1]->Recv(0, {3, 0})), kLarge, 3));
  EXPECT_TRUE(NothingIsPinned(m));
}

TEST_P(GroupTest, AnExportedTensorIsAdoptedPinnedWhileItLivesAndSentOnward) {
  ASSERT_OK_AND_ASSIGN(const Members m, Form(/*window=*/1));
  EXPECT_EQ(m[0]->group().ExportAllocator(1, nullptr), nullptr);
  ASSERT_OK(Get(m[0]->Connect(1)));
  const std::shared_ptr<Allocator> exportable = m[0]->group().ExportAllocator(1, nullptr);
  const bool shared = GetParam() == "shm";
  ASSERT_EQ(exportable != nullptr, shared);

  std::vector<Tensor> views;
  for (uint64_t id = 0; id < 3; ++id) {
    ASSERT_OK(
        Get(m[0]->Send(1, {1, id}, Pattern(kMiB, id, shared ? *exportable : SystemAllocator()))));
    ASSERT_OK_AND_ASSIGN(views.emplace_back(), Get(m[1]->Recv(0, {1, id}, {.adopt = true})));
    EXPECT_EQ(views.back().storage()->access() == Storage::Access::kAdopted, shared);
  }
  EXPECT_EQ(m[1]->StatsFor(0).bytes_copied, shared ? 0 : 3 * kMiB);
  EXPECT_TRUE(Eventually([&] { return m[0]->pins() == (shared ? 3 : 0); }));
  for (const int to : {0, kClient}) {
    m[1]->Send(to, {2, 0}, views[1]);
    EXPECT_TRUE(IsPattern(Get(m[to]->Recv(1, {2, 0}, {.adopt = true})), kMiB, 1));
  }
  views.resize(1);
  EXPECT_TRUE(Eventually([&] { return m[0]->pins() == (shared ? 1 : 0); }));

  const Tensor own = Pattern(kMiB, 7, shared ? *exportable : SystemAllocator());
  for (const int rank : {0, 1, kClient}) cluster_.host(rank).reset();
  EXPECT_TRUE(IsPattern(views[0], kMiB, 0));
  EXPECT_TRUE(IsPattern(own, kMiB, 7));
}

TEST_P(GroupTest, ClosingEndsOneGroupForAllWithTheFirstCauseAndFreesItsPins) {
  ASSERT_OK_AND_ASSIGN(const Members other, Form());
  ASSERT_OK_AND_ASSIGN(const Members m, Form(/*window=*/1));
  const Tensor pinned = Pattern(kLarge, 0);
  ASSERT_OK(Get(m[0]->Send(1, {1, 0}, pinned)));
  const Future<> queued = m[0]->Send(1, {1, 1}, pinned);
  const Future<Tensor> waiting = m[kClient]->Recv(0, {1, 0});
  const Future<Tensor> unaffected = other[1]->Recv(0, {1, 0});

  m[1]->group().Close(absl::DataLossError("the disk is on fire"));
  m[1]->group().Close(absl::InternalError("an afterthought"));
  const absl::Status cause = m[1]->group().status();
  EXPECT_FAILS(cause, m[0]->group().Describe(1), "the disk is on fire");
  for (const auto& member : m) EXPECT_EQ(member->AwaitEnd(), cause);
  EXPECT_EQ(Get(queued), cause);
  EXPECT_EQ(Get(waiting).status(), cause);
  EXPECT_EQ(Get(m[0]->Recv(1, {2, 0})).status(), cause);
  EXPECT_TRUE(pinned.is_exclusive());
  for (const auto& member : m) EXPECT_TRUE(Eventually([&] { return member.use_count() == 1; }));

  other[0]->Send(1, {1, 0}, Pattern(kLarge, 5));
  EXPECT_TRUE(IsPattern(Get(unaffected), kLarge, 5));
}

TEST_P(GroupTest, AHostThatShutsDownInMidTrafficIsNamedAndEveryCallbackFires) {
  ASSERT_OK_AND_ASSIGN(const Members m, Form(/*window=*/4));
  ASSERT_OK(Get(m[0]->Connect(1)));
  const Tensor tensor = Pattern(kMiB, 1);
  std::jthread killer;
  std::vector<Future<>> sends;
  std::vector<Future<Tensor>> receives;
  for (uint64_t id = 0; id < 40; ++id) {
    if (id == 20) killer = std::jthread([this] { cluster_.host(1).reset(); });
    sends.push_back(m[id % 2]->Send(1 - (id % 2), {1, id}, tensor));
    receives.push_back(m[1 - (id % 2)]->Recv(id % 2, {1, id}));
  }
  for (const auto& member : m) EXPECT_FAILS(member->AwaitEnd(), "worker 1 (", "shut down");
  for (const Future<>& send : sends) EXPECT_TRUE(send.is_ready());
  for (const Future<Tensor>& receive : receives) {
    ASSERT_TRUE(receive.is_ready());
    if (const absl::StatusOr<Tensor> result = receive.Await(); result.ok()) {
      EXPECT_TRUE(IsPattern(result, kMiB, 1));
    } else {
      EXPECT_FAILS(result, "worker 1 (", "shut down");
    }
  }
}

TEST_P(GroupTest, GroupsThatEndLeaveNoDescriptors) {
  const auto use_a_group = [this] {
    ASSERT_OK_AND_ASSIGN(const Members m, Form());
    m[0]->Send(1, {1, 0}, Pattern(kMiB, 0));
    EXPECT_TRUE(IsPattern(Get(m[1]->Recv(0, {1, 0})), kMiB, 0));
    m[kClient]->group().Close(absl::OkStatus());
    for (const auto& member : m) EXPECT_FAILS(member->AwaitEnd(), "the client left");
  };
  use_a_group();
  const int descriptors = ReadProcessUsage().descriptors;
  for (int round = 0; round < 5; ++round) use_a_group();
  EXPECT_TRUE(Eventually([&] { return ReadProcessUsage().descriptors <= descriptors; }));
}

TEST_P(GroupTest, AWaitingThreadMayDriveTheTransportsOrLeaveThemToTheBackground) {
  TestCluster spinning(1, Hosts(/*spin=*/true));
  ASSERT_OK_AND_ASSIGN(const Members m, spinning.Form(spinning.Options({GetParam()})));
  const auto drive = [&](absl::FunctionRef<bool()> ready) {
    spinning.host(1)->driver().lock()->Drive(ready, absl::InfiniteDuration());
  };
  for (uint64_t id = 0; id < 100; ++id) {
    const Future<Tensor> received = m[1]->Recv(0, {1, id});
    if (id % 2 == 0) drive([] { return false; });
    m[0]->Send(1, {1, id}, Pattern(kLarge, id));
    if (id % 3 == 0) drive([&] { return received.is_ready(); });
    ASSERT_TRUE(IsPattern(Get(received), kLarge, id));
  }
}

TEST_P(GroupTest, RandomTrafficWithAbortsEndsWithNothingPinned) {
  struct Edge {
    int from;
    int to;
    Key key;
    int64_t size;
    Future<> sent{absl::UnknownError("not sent")};
    Future<Tensor> received{absl::UnknownError("not received")};
  };
  const auto aborted = [](uint64_t step) { return step % 3 == 0; };
  for (const int window : {1, 3, 64}) {
    SCOPED_TRACE(window);
    std::mt19937 random(window);
    ASSERT_OK_AND_ASSIGN(const Members m, Form(window));
    std::vector<Edge> edges(300);
    std::vector<std::function<void()>> scripts[3];
    for (uint64_t id = 0; id < edges.size(); ++id) {
      const int from = random() % 3;
      const int to = (from + 1 + (random() % 2)) % 3;
      Edge& edge = edges[id];
      edge = {from, to, {random() % 12, id}, static_cast<int64_t>(random() % (8 << (id % 16)))};
      scripts[from].emplace_back([&m, &edge] {
        const auto exportable = m[edge.from]->group().ExportAllocator(edge.to, nullptr);
        Allocator& allocator = exportable && edge.size % 2 == 0 ? *exportable : SystemAllocator();
        edge.sent =
            m[edge.from]->Send(edge.to, edge.key, Pattern(edge.size, edge.key.id, allocator));
      });
      scripts[to].emplace_back([&m, &edge] {
        edge.received = m[edge.to]->Recv(edge.from, edge.key, {.adopt = edge.size % 3 != 0});
      });
    }
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < 3; ++rank) {
      for (uint64_t step = 0; step < 12; ++step) {
        if (!aborted(step)) continue;
        scripts[rank].emplace_back([&m, rank, step] {
          m[rank]->group().AbortStep(step, absl::AbortedError("by chance"));
        });
      }
      std::ranges::shuffle(scripts[rank], random);
      threads.emplace_back([&script = scripts[rank]] {
        for (const auto& action : script) action();
      });
    }
    threads.clear();
    for (const Edge& edge : edges) {
      const absl::Status sent = Get(edge.sent);
      const absl::StatusOr<Tensor> received = Get(edge.received);
      ASSERT_TRUE(sent.ok() || (aborted(edge.key.step) && absl::IsAborted(sent))) << sent;
      if (aborted(edge.key.step) && absl::IsAborted(received.status())) continue;
      ASSERT_TRUE(IsPattern(received, edge.size, edge.key.id));
    }
    edges.clear();
    EXPECT_TRUE(NothingIsPinned(m));
    for (const auto& member : m) EXPECT_OK(member->group().status());
  }
}

INSTANTIATE_TEST_SUITE_P(, GroupTest, ::testing::ValuesIn(TransportsUnderTest()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace weft::comm
