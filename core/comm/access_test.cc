// Whom a Host lets in, what crosses meanwhile, and which transports it allows under TLS.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "core/comm/control.h"
#include "core/comm/forwarding_transport.h"
#include "core/comm/host.h"
#include "core/comm/test_cluster.h"
#include "core/transport/registry.h"

namespace weft::comm {
namespace {

using plugin::PeerId;
using plugin::StatusCallback;

constexpr char kToken[] = "the token of the test";

// What the Spies of one test have seen.
struct Record {
  std::mutex mutex;
  std::string control;  // Every control message.
  std::set<std::string> secrets;
  std::atomic<bool> mute = false;  // Every Knock is dropped.
  std::atomic<int> dropped = 0;
  std::atomic<int> pigeons = 0;  // Instances of that transport.
};

// The in-process transport, watched.
class Spy final : public ForwardingTransport {
 public:
  Spy(Record& record, std::unique_ptr<plugin::Transport> inner)
      : ForwardingTransport(std::move(inner)), record_(record) {}

  void Connect(const plugin::PeerInfo& peer, StatusCallback done) override {
    {
      std::lock_guard lock(record_.mutex);
      record_.secrets.emplace(peer.secret);
    }
    ForwardingTransport::Connect(peer, std::move(done));
  }

 private:
  void SendControl(PeerId peer, std::string_view message) override {
    if (record_.mute && static_cast<Control>(message[0]) == Control::kKnock) {
      ++record_.dropped;
      return;
    }
    {
      std::lock_guard lock(record_.mutex);
      record_.control.append(message);
    }
    ForwardingTransport::SendControl(peer, message);
  }

  Record& record_;
};

// "grpc" is the bootstrap, and "pigeon" a better transport from elsewhere.
class AccessTest : public ::testing::Test {
 protected:
  AccessTest() {
    Register("grpc", 1);
    Register("pigeon", 2);
  }

  void Register(const std::string& name, int priority) {
    EXPECT_OK(hosts_.registry->Add(
        name, priority,
        [this, name, hub = std::make_shared<TransportRegistry>()](
            plugin::Environment& environment, std::unique_ptr<plugin::Transport>* transport) {
          if (knows_tls_) environment.Setting("tls_cert");
          record_.pigeons += name == "pigeon" ? 1 : 0;
          *transport = std::make_unique<Spy>(record_, hub->Create("inproc", environment).value());
          return plugin::Status();
        }));
  }

  // What becomes of another client of the cluster's workers. Nothing here ends by a timeout.
  absl::Status Call(const TestCluster& cluster, std::string token) const {
    HostOptions options = hosts_;
    options.token = std::move(token);
    WEFT_ASSIGN_OR_RETURN(const auto client, Host::Create(options));
    return Get(Invite(*client, cluster)).status();
  }

  static Future<std::shared_ptr<Group>> Invite(Host& client, const TestCluster& cluster) {
    GroupOptions options = cluster.Options();
    options.connect_timeout = absl::InfiniteDuration();
    return client.FormGroup(options,
                            [](auto group) { return std::make_shared<TestMember>(group); });
  }

  static PeerStats Exchange(const Members& m, int from, int to) {
    m[from]->Send(to, {1, 1}, Pattern(5000, 1));
    EXPECT_TRUE(IsPattern(Get(m[to]->Recv(from, {1, 1})), 5000, 1));
    return m[to]->StatsFor(from);
  }

  Record record_;
  bool knows_tls_ = true;
  HostOptions hosts_{.registry = std::make_shared<TransportRegistry>(),
                     .bootstrap = "grpc",
                     .greeting_timeout = absl::InfiniteDuration(),
                     .token = kToken};
};

TEST_F(AccessTest, NeitherTheTokenNorAPairsSecretCrosses) {
  TestCluster cluster(2, hosts_);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options()));
  Exchange(m, 2, 0);
  Exchange(m, 0, 1);
  std::lock_guard lock(record_.mutex);
  EXPECT_TRUE(absl::StrContains(record_.control, "pigeon"));
  EXPECT_FALSE(absl::StrContains(record_.control, kToken));
  EXPECT_GE(record_.secrets.size(), 3);
  for (const std::string& secret : record_.secrets) {
    ASSERT_EQ(secret.size(), 32);
    EXPECT_FALSE(absl::StrContains(record_.control, secret.substr(0, 16)));
    EXPECT_FALSE(absl::StrContains(record_.control, secret.substr(16)));
  }
}

TEST_F(AccessTest, AStrangerIsRefusedAtOnceAndReachesNoTransport) {
  TestCluster cluster(1, hosts_);
  EXPECT_FAILS(Call(cluster, ""), "worker 0", "needs a token", "WEFT_TOKEN");
  const absl::Status wrong = Call(cluster, "the token of another test");
  EXPECT_FAILS(wrong, "worker 0", "token differs");
  EXPECT_TRUE(absl::IsUnauthenticated(wrong));
  EXPECT_FALSE(absl::StrContains(wrong.message(), "the token of"));
  {
    std::lock_guard lock(record_.mutex);
    EXPECT_TRUE(record_.secrets.empty());
  }
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options()));
  Exchange(m, 1, 0);
}

TEST_F(AccessTest, AClientWithATokenTrustsNoWorkerWithout) {
  hosts_.token = "";
  const TestCluster cluster(1, hosts_);
  EXPECT_FAILS(Call(cluster, kToken), "worker 0", "has no token");
}

TEST_F(AccessTest, SilentCallersAreBoundedAndLockNobodyOut) {
  constexpr int kSilent = 20;
  hosts_.max_strangers = 4;
  TestCluster cluster(1, hosts_);
  ASSERT_OK_AND_ASSIGN(const Members earlier, cluster.Form(cluster.Options()));
  ASSERT_OK_AND_ASSIGN(const auto stranger, Host::Create(hosts_));
  std::vector<Future<std::shared_ptr<Group>>> calls;
  record_.mute = true;
  for (int i = 0; i < kSilent; ++i) {
    calls.push_back(Invite(*stranger, cluster));
    ASSERT_TRUE(testing::Eventually([&] { return record_.dropped == i + 1; }));
  }
  const auto ended = [&] {
    return std::ranges::count_if(calls, [](const auto& call) { return call.is_ready(); });
  };
  ASSERT_TRUE(testing::Eventually([&] { return ended() == kSilent - 4; }));
  record_.mute = false;

  ASSERT_OK_AND_ASSIGN(const Members later, cluster.Form(cluster.Options()));
  Exchange(later, 1, 0);
  Exchange(earlier, 1, 0);
}

TEST_F(AccessTest, AWorkerServesOnlySoManyGroupsAtOnce) {
  TestCluster cluster(1, hosts_, [](int rank, HostOptions& options) {
    if (rank == 0) options.max_groups = 1;
  });
  ASSERT_OK_AND_ASSIGN(const Members first, cluster.Form(cluster.Options()));
  const absl::Status second = Call(cluster, kToken);
  EXPECT_FAILS(second, "worker 0", "1 groups", "limit");
  EXPECT_TRUE(absl::IsResourceExhausted(second));
  first[1]->group().Close(absl::OkStatus());
  EXPECT_TRUE(testing::Eventually([&] { return Call(cluster, kToken).ok(); }));
}

TEST_F(AccessTest, TlsAtEitherEndRulesOutOtherTransportsUnlessTheyAreNamed) {
  for (const int with_tls : {0, 1}) {
    record_.pigeons = 0;
    TestCluster cluster(1, hosts_, [&](int rank, HostOptions& options) {
      if (rank == with_tls) options.settings = {{"grpc.tls_cert", "member.pem"}};
    });
    ASSERT_OK_AND_ASSIGN(const Members unnamed, cluster.Form(cluster.Options()));
    const PeerStats stats = Exchange(unnamed, 1, 0);
    EXPECT_EQ(stats.transport, "grpc");
    ASSERT_EQ(stats.rejected.size(), 1);
    EXPECT_TRUE(absl::StrContains(stats.rejected[0], "TLS is on")) << stats.rejected[0];
    // Nor is it sought out as a link.
    ASSERT_OK(cluster.Form(cluster.Options({"grpc"})));
    EXPECT_EQ(record_.pigeons, 1);

    ASSERT_OK_AND_ASSIGN(const Members named, cluster.Form(cluster.Options({"pigeon"})));
    EXPECT_EQ(Exchange(named, 1, 0).transport, "pigeon");
  }
}

TEST_F(AccessTest, TlsFromTheEnvironmentCountsAndLeavesSharedMemoryInUse) {
  setenv("WEFT_GRPC_TLS_CERT", "member.pem", 1);
  const absl::Cleanup unset = [] { unsetenv("WEFT_GRPC_TLS_CERT"); };
  knows_tls_ = false;
  EXPECT_FAILS(Host::Create(hosts_), "grpc.tls_cert", "no such setting");

  knows_tls_ = true;
  hosts_.registry = std::make_shared<TransportRegistry>();
  Register("grpc", 1);
  Register("shm", 2);
  Register("pigeon", 3);
  TestCluster cluster(1, hosts_);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options()));
  EXPECT_EQ(Exchange(m, 1, 0).transport, "shm");
  EXPECT_EQ(record_.pigeons, 0);
}

}  // namespace
}  // namespace weft::comm
