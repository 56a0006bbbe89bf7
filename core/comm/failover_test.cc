// Transports that break under a Group whose members live, and members that come back.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <sys/socket.h>

#include <cerrno>
#include <random>
#include <thread>

#include "absl/time/clock.h"
#include "core/comm/fragile_transport.h"
#include "core/comm/test_cluster.h"

namespace weft::comm {
namespace {

using testing::Eventually;
using Way = FragileTransport::Way;
using Names = std::vector<std::string>;

constexpr int64_t kInline = 100;
constexpr int64_t kPinned = 5000;

// Three transports that can break. The last is also the bootstrap.
struct Network {
  explicit Network(const std::string& inner, bool first_has_link = true)
      : first(*hosts.registry, "first", inner, first_has_link),
        second(*hosts.registry, "second", inner),
        last(*hosts.registry, "last", "inproc") {}

  HostOptions hosts{.registry = std::make_shared<TransportRegistry>(), .bootstrap = "last"};
  FragileTransport first;
  FragileTransport second;
  FragileTransport last;
};

const Names kAll = {"first", "second", "last"};

Future<> Lend(TestMember& member, int to, Key key, Tensor tensor) {
  Promise<> promise;
  Future<> future = promise.future();
  member.group().Lend(to, key, std::move(tensor), std::move(promise));
  return future;
}

bool BothUse(const Members& m, const std::string& transport) {
  return Eventually([&] {
    return m[0]->StatsFor(1).transport == transport && m[1]->StatsFor(0).transport == transport;
  });
}

Way AnyWayButSilent(std::mt19937& random) { return static_cast<Way>(random() % 4); }

class FailoverTest : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(All, FailoverTest, ::testing::ValuesIn(TransportsUnderTest()),
                         [](const auto& info) { return info.param; });

TEST_P(FailoverTest, OnlyTensorsThatWerePinnedForTheBrokenTransportAreLost) {
  Network net(GetParam());
  TestCluster cluster(1, net.hosts);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options(kAll)));
  ASSERT_OK(Get(m[1]->Send(0, {1, 0}, Pattern(kPinned, 0))));
  const Future<> loan = Lend(*m[1], 0, {1, 1}, Pattern(kPinned, 1));
  const Future<> withdrawn = Lend(*m[1], 0, {1, 2}, Pattern(kPinned, 2));
  net.first.Break(Way::kSilent);
  ASSERT_OK(Get(m[1]->Send(0, {1, 3}, Pattern(kInline, 3))));
  m[1]->group().Post(0, "swallowed");
  net.first.Break(Way::kReportedByListener);
  ASSERT_TRUE(BothUse(m, "second"));

  const absl::Status lost = Get(m[0]->Recv(1, {1, 0})).status();
  EXPECT_TRUE(absl::IsUnavailable(lost));
  EXPECT_FAILS(lost, "worker 0 (", "from the client over first", FragileTransport::kReason,
               "they now use second");
  EXPECT_FALSE(loan.is_ready());
  EXPECT_FAILS(Get(m[0]->Recv(1, {1, 1})), "over first");
  EXPECT_FAILS(Get(loan), "worker 0 (", "from the client over first");
  m[1]->group().Withdraw(0, {1, 2});
  EXPECT_EQ(Get(withdrawn), Withdrawn());
  m[1]->Send(0, {1, 2}, Pattern(kPinned, 4));
  EXPECT_TRUE(IsPattern(Get(m[0]->Recv(1, {1, 2})), kPinned, 4));
  EXPECT_TRUE(IsPattern(Get(m[0]->Recv(1, {1, 3})), kInline, 3));
  EXPECT_EQ(m[0]->messages(), (std::vector<TestMember::Message>{{1, "swallowed"}}));
  EXPECT_TRUE(Eventually([&] { return m[1]->pins() == 0; }));
  for (const int rank : {0, 1}) {
    EXPECT_EQ(m[rank]->StatsFor(1 - rank).rejected,
              Names{"first: it broke (the cable was pulled)"});
  }
}

TEST_P(FailoverTest, ASendThatCouldNotBeOfferedGoesThroughTheNextTransport) {
  Network net(GetParam());
  TestCluster cluster(1, net.hosts);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options(kAll)));
  net.first.Break(Way::kTransfersFail);
  const Future<> loan = Lend(*m[1], 0, {1, 0}, Pattern(kPinned, 0));
  const Future<> sent = m[0]->Send(1, {1, 0}, Pattern(kPinned, 1));
  EXPECT_TRUE(IsPattern(Get(m[0]->Recv(1, {1, 0})), kPinned, 0));
  EXPECT_TRUE(IsPattern(Get(m[1]->Recv(0, {1, 0})), kPinned, 1));
  EXPECT_OK(Get(loan));
  EXPECT_OK(Get(sent));
  EXPECT_TRUE(BothUse(m, "second"));
}

// Each member streams messages and tensors to each other, and checks those that it gets.
void Stream(TestMember& member, uint64_t step, int count, bool may_lose) {
  const int rank = member.group().rank();
  const auto size_of = [](int i) { return i % 2 == 0 ? kInline : i % 16 == 1 ? 300'000 : kPinned; };
  std::vector<std::tuple<int, int, Future<>, Future<Tensor>>> transfers;
  for (int i = 0; i < count; ++i) {
    for (int peer = 0; peer < member.group().size(); ++peer) {
      if (peer == rank) continue;
      const Key key{step, static_cast<uint64_t>(i)};
      // One in ten takes several link messages.
      member.group().Post(peer, absl::StrCat(step, "/", i, std::string(i % 10 ? 0 : 100'000, ' ')));
      Tensor tensor = Pattern(size_of(i), (3 * i) + rank);
      transfers.emplace_back(
          peer, i, i % 3 == 0 ? Lend(member, peer, key, tensor) : member.Send(peer, key, tensor),
          member.Recv(peer, key));
    }
  }
  for (const auto& [peer, i, sent, received] : transfers) {
    const bool fragile = may_lose && size_of(i) != kInline;
    if (const absl::Status status = Get(sent); !status.ok()) {
      ASSERT_TRUE(fragile && i % 3 == 0) << status;
      EXPECT_FAILS(status, "which broke");
    }
    if (const absl::StatusOr<Tensor> tensor = Get(received); tensor.ok() || !fragile) {
      ASSERT_TRUE(IsPattern(tensor, size_of(i), (3 * i) + peer));
    } else {
      EXPECT_FAILS(tensor, "which broke", member.group().Describe(peer));
    }
  }
}

TEST_P(FailoverTest, TwoTransportsMayBreakAtAnyMomentFromTheHandshakeOn) {
  constexpr int kCount = 24;
  constexpr int kWindow = 4;
  for (int seed = 0; seed < 24 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Network net(GetParam(), /*first_has_link=*/seed % 4 != 0);
    TestCluster cluster(2, net.hosts);
    for (FragileTransport* transport : {&net.first, &net.second}) {
      const auto range = random() % 3 == 0 ? 6 : 150;
      transport->BreakAt(1 + static_cast<int>(random() % range), AnyWayButSilent(random));
    }
    GroupOptions options = cluster.Options(kAll);
    options.window = kWindow;
    ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(options));
    const auto all_use_the_last = [&] {
      return std::ranges::all_of(m, [](const auto& member) {
        return std::ranges::count(member->group().stats(), "last", &PeerStats::transport) == 2;
      });
    };
    uint64_t steps = 0;
    for (bool may_lose = true; may_lose && !HasFailure(); ++steps) {
      ASSERT_LT(steps, 1000);
      may_lose = !all_use_the_last();
      std::vector<std::jthread> threads;
      for (const auto& one : m)
        threads.emplace_back(Stream, std::ref(*one), steps, kCount, may_lose);
    }

    for (const auto& member : m) {
      ASSERT_OK(member->group().status());
      ASSERT_TRUE(Eventually([&] { return member->pins() == 0; }));
      const std::vector<TestMember::Message> messages = member->messages();
      ASSERT_EQ(messages.size(), 2 * steps * kCount);
      int next[3] = {};
      for (const auto& [from, text] : messages) {
        const int i = next[from]++;
        ASSERT_EQ(text.substr(0, text.find(' ')), absl::StrCat(i / kCount, "/", i % kCount));
      }
      // No credit was lost: a whole window leaves with no receive.
      const int to = (member->group().rank() + 1) % 3;
      for (uint64_t i = 0; i < kWindow; ++i) {
        ASSERT_OK(Get(member->Send(to, {steps, i}, Pattern(1, i))));
      }
    }
  }
}

TEST_P(FailoverTest, ATransportMayBreakWhileMembersLeaveOrClose) {
  for (int seed = 0; seed < 48 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Network net(GetParam());
    TestCluster cluster(1, net.hosts);
    GroupOptions options = cluster.Options(kAll);
    options.may_leave = true;
    ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(options));
    ASSERT_OK(Get(m[0]->Connect(1)));
    net.first.BreakAt(1 + (seed / 4), AnyWayButSilent(random));
    m[0]->Send(1, {1, 0}, Pattern(kInline, 0));
    const Future<> loan = Lend(*m[0], 1, {1, 1}, Pattern(kPinned, 1));
    const bool closes = seed % 4 == 0;
    closes ? m[0]->group().Close(absl::OkStatus()) : m[0]->group().Leave();

    EXPECT_FAILS(m[0]->AwaitEnd(), closes ? "left" : "closed the group");
    EXPECT_TRUE(loan.WaitFor(testing::kPatience));
    if (closes) {
      EXPECT_FAILS(m[1]->AwaitEnd(), "worker 0 (", "left");
      continue;
    }
    EXPECT_TRUE(IsPattern(Get(m[1]->Recv(0, {1, 0})), kInline, 0));
    const absl::StatusOr<Tensor> pinned = Get(m[1]->Recv(0, {1, 1}));
    EXPECT_TRUE(pinned.ok() ? IsPattern(pinned, kPinned, 1)
                            : testing::FailsWith(pinned, {"which broke"}));
    EXPECT_OK(m[1]->group().status());
  }
}

TEST(Failover, AnAdoptedViewAndTheArenaOutliveTheirTransport) {
  Network net("shm");
  TestCluster cluster(1, net.hosts);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options(kAll)));
  const std::shared_ptr<Allocator> arena = m[1]->group().ExportAllocator(0, nullptr);
  const Future<> loan = Lend(*m[1], 0, {1, 0}, Pattern(kPinned, 0, *arena));
  absl::StatusOr<Tensor> view = Get(m[0]->Recv(1, {1, 0}, {.adopt = true}));
  ASSERT_EQ(m[0]->StatsFor(1).bytes_adopted, kPinned);
  net.first.Break(Way::kReportedByBoth);
  ASSERT_TRUE(BothUse(m, "second"));

  m[1]->Send(0, {1, 1}, Pattern(kPinned, 1, *arena));
  EXPECT_TRUE(IsPattern(Get(m[0]->Recv(1, {1, 1}, {.adopt = true})), kPinned, 1));
  EXPECT_TRUE(IsPattern(view, kPinned, 0));
  EXPECT_FALSE(loan.is_ready());  // Or the lender might change what the view shows.
  view = Tensor();
  EXPECT_OK(Get(loan));
}

TEST(Failover, ABorrowedLinkIsReplacedAtNoCostToTheTensors) {
  Network net("inproc", /*first_has_link=*/false);
  TestCluster cluster(1, net.hosts);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options(kAll)));
  net.second.Break(Way::kSilent);
  ASSERT_OK(Get(m[1]->Send(0, {1, 0}, Pattern(kPinned, 0))));
  net.second.Break(Way::kReportedByCaller);
  EXPECT_TRUE(IsPattern(Get(m[0]->Recv(1, {1, 0})), kPinned, 0));
  EXPECT_EQ(m[0]->StatsFor(1).transport, "first");
  EXPECT_EQ(m[0]->StatsFor(1).rejected, Names{"second: it broke (the cable was pulled)"});
}

TEST(Failover, ASplitOfferTakesOnlyItsTransportsOwnLinkAndOutlivesIt) {
  constexpr int64_t kSplit = 50'000;
  Network net("inproc", /*first_has_link=*/false);
  TestCluster cluster(1, net.hosts);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options(kAll)));
  EXPECT_FALSE(m[1]->group().TrySendInline(0, {1, 0}, Pattern(kSplit, 0)));
  net.first.Break(Way::kReportedByBoth);
  ASSERT_TRUE(BothUse(m, "second"));

  net.second.Break(Way::kSilent);
  ASSERT_TRUE(m[1]->group().TrySendInline(0, {1, 1}, Pattern(kSplit, 1)));
  net.second.Break(Way::kReportedByBoth);
  EXPECT_TRUE(IsPattern(Get(m[0]->Recv(1, {1, 1})), kSplit, 1));
}

TEST(Failover, WithNoPermittedTransportLeftTheGroupEndsWithTheCause) {
  for (const Names& named : {Names{"first"}, Names{"first", "second"}}) {
    Network net("inproc");
    TestCluster cluster(1, net.hosts);
    ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options(named)));
    ASSERT_OK(Get(m[1]->Send(0, {1, 0}, Pattern(kPinned, 0))));
    net.second.Break(Way::kTransfersFail);
    net.first.Break(Way::kTransfersFail);
    EXPECT_FAILS(Get(m[0]->Recv(1, {1, 0})), "the client", "first", FragileTransport::kReason);
    for (const auto& member : m) {
      EXPECT_FAILS(member->AwaitEnd(), "first", named.back(), FragileTransport::kReason);
    }
  }
}

TEST(Failover, ATransferToADeadPeerFailsWithThatDeathAndNotWithAReroute) {
  Network net("inproc");
  TestCluster cluster(1, net.hosts);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options(kAll)));
  ASSERT_OK(Get(m[0]->Send(1, {1, 0}, Pattern(kPinned, 0))));
  net.last.Break(Way::kSilent);
  net.first.Break(Way::kReportedByCaller);
  const Future<Tensor> received = m[1]->Recv(0, {1, 0});
  EXPECT_FALSE(received.is_ready());
  net.last.Break(Way::kReportedByCaller);
  EXPECT_EQ(Get(received).status().message(),
            m[1]->group().Describe(0) + " disconnected (last: the cable was pulled)");
}

TEST(Failover, ALinkThatIsCutWithoutAWordIsReplacedEvenIfOnlyATransferWaits) {
  Network net("tcp");
  TestCluster cluster(1, net.hosts);
  GroupOptions options = cluster.Options(kAll);
  options.peer_timeout = absl::Seconds(2);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(options));
  m[1]->Send(0, {1, 0}, Pattern(kPinned, 0));
  m[1]->Send(0, {1, 1}, Pattern(kInline, 1));
  ASSERT_OK(Get(m[0]->Recv(1, {1, 1})));
  net.first.Break(Way::kSilent);
  EXPECT_FAILS(Get(m[0]->Recv(1, {1, 0})), "over first", "delivered nothing for 2.0 s");
  m[1]->Send(0, {2, 0}, Pattern(kPinned, 2));
  EXPECT_TRUE(IsPattern(Get(m[0]->Recv(1, {2, 0})), kPinned, 2));
}

// Makes this process's sockets that send keepalive probes drop every packet. Returns how many.
absl::StatusOr<int> DeafenSocketsThatKeepAlive() {
  sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog program{1, &drop};
  int count = 0;
  for (int fd = 0; fd < 1024; ++fd) {
    if ((fcntl(fd, F_GETFD) & FD_CLOEXEC) == 0) continue;  // Inherited, and so not ours to break.
    int on = 0;
    socklen_t size = sizeof on;
    if (getsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, &size) != 0 || on == 0) continue;
    if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) != 0) {
      return absl::ErrnoToStatus(errno, "this kernel attaches no filter to a TCP socket");
    }
    ++count;
  }
  return count;
}

TEST(Failover, TcpNoticesACutOfTheTensorsConnectionAlone) {
  HostOptions hosts{.bootstrap = "inproc", .settings = {{"tcp.keepalive_seconds", "1"}}};
  EXPECT_FAILS(Host::Create(hosts), "tcp.keepalive_seconds", "from 2 to 240");
  hosts.settings["tcp.keepalive_seconds"] = "2";
  TestCluster cluster(1, hosts);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options({"tcp", "inproc"})));
  ASSERT_OK(Get(m[1]->Send(0, {1, 0}, Pattern(kPinned, 0))));
  const absl::StatusOr<int> deafened = DeafenSocketsThatKeepAlive();
  if (!deafened.ok()) GTEST_SKIP() << deafened.status();
  ASSERT_EQ(*deafened, 2);
  EXPECT_FAILS(Get(m[0]->Recv(1, {1, 0})), "over tcp", "timed out", "they now use inproc");
}

TEST(Failover, APollingThreadThatACallbackHoldsUpIsNotACutLink) {
  Network net("tcp");
  TestCluster cluster(1, net.hosts);
  GroupOptions options = cluster.Options(kAll);
  options.peer_timeout = absl::Seconds(2);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(options));
  // Another Group's callback, so this one sees only that nothing is read.
  ASSERT_OK_AND_ASSIGN(const Members other, cluster.Form(cluster.Options({"first"})));
  Promise<> holding;
  const Future<> held = holding.future();
  other[0]->group().Recv(1, {}, {}, [holding = std::move(holding)](const auto&) mutable {
    holding.Set(absl::OkStatus());
    absl::SleepFor(absl::Seconds(3.5));
  });
  other[1]->Send(0, {}, Pattern(1, 0));
  ASSERT_OK(Get(held));
  m[1]->Send(0, {1, 0}, Pattern(kPinned, 0));
  EXPECT_TRUE(IsPattern(Get(m[0]->Recv(1, {1, 0})), kPinned, 0));
  EXPECT_EQ(m[1]->StatsFor(0).rejected, Names{});
}

TEST(Restart, AWorkerOnItsOldAddressIsAStrangerToItsOldGroupAndSeesNoneOfItsTensors) {
  Network net("inproc");
  TestCluster cluster(3, net.hosts);
  GroupOptions options = cluster.Options(kAll);
  const std::string successor = options.addresses.back();
  options.addresses.pop_back();
  ASSERT_OK_AND_ASSIGN(const Members old, cluster.Form(options));
  for (const int to : {0, 1}) ASSERT_OK(Get(old[2]->Send(to, {1, 0}, Pattern(kPinned, 0))));

  // The old Group has yet to notice that worker 1 is gone.
  net.last.Redirect(options.addresses[1], successor);
  ASSERT_OK_AND_ASSIGN(const Members fresh, cluster.Form(options));
  const Future<Tensor> awaited = fresh[1]->Recv(0, {1, 0});
  EXPECT_FAILS(Get(old[0]->Send(1, {1, 0}, Pattern(kInline, 1))), "worker 1 (", "has restarted");
  for (const auto& member : old) EXPECT_FAILS(member->AwaitEnd(), "has restarted");

  fresh[0]->Send(1, {1, 0}, Pattern(kInline, 2));
  EXPECT_TRUE(IsPattern(Get(awaited), kInline, 2));
  for (const int to : {0, 1}) {
    fresh[2]->Send(to, {1, 0}, Pattern(kPinned, 3));
    EXPECT_TRUE(IsPattern(Get(fresh[to]->Recv(2, {1, 0})), kPinned, 3));
  }
}

TEST(Waits, ListsReceivesAndSendsThatAwaitAPeer) {
  TestCluster cluster(1,
                      {.registry = std::make_shared<TransportRegistry>(), .bootstrap = "inproc"});
  GroupOptions options = cluster.Options();
  options.window = 1;
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(options));
  m[1]->Recv(0, {1, 0}, {.name = "y"});
  m[1]->Send(0, {1, 1}, Pattern(kPinned, 0));
  m[1]->Send(0, {1, 2}, Pattern(kPinned, 0));
  const std::vector<Wait> waits = m[1]->group().Waits();
  ASSERT_EQ(waits.size(), 3);
  using enum Wait::Kind;
  for (uint64_t i = 0; const Wait::Kind kind : {kOffer, kRelease, kCredit}) {
    EXPECT_TRUE(waits[i].kind == kind && waits[i].rank == 0 && waits[i].key == (Key{1, i})) << i;
    ++i;
  }
  EXPECT_EQ(waits[0].name, "y");
  m[1]->group().Close(absl::OkStatus());
  EXPECT_TRUE(m[1]->group().Waits().empty());
}

}  // namespace
}  // namespace weft::comm
