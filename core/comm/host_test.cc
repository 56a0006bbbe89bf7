// Forming Groups, choosing transports and losing peers, over transports with faults of our choice.

#include "core/comm/host.h"

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "core/comm/control.h"
#include "core/comm/forwarding_transport.h"
#include "core/comm/frames.h"
#include "core/comm/test_cluster.h"
#include "core/transport/registry.h"

namespace weft::comm {
namespace {

using plugin::PeerId;
using plugin::StatusCallback;
using plugin::TensorView;

// Before an address, this makes another name for the same listener.
constexpr std::string_view kAlias = "alias of ";

// What all instances of one fake transport do.
struct Behaviour {
  enum Connecting { kWorks, kFailsOnListener, kHangs, kNeedsTwin };

  Connecting connecting = kWorks;
  bool has_link = true;
  // Sees each control message that a listener, or a caller, sends. Emptying it drops it.
  std::function<void(bool from_listener, std::string&)> edit_control;
  std::function<void(std::string&)> edit_link;
  std::atomic<int> link_messages = 0;
  std::atomic<int> trims = 0;
};

// The in-process transport, with faults.
class FakeTransport final : public ForwardingTransport, plugin::Link, plugin::ExportAllocator {
 public:
  FakeTransport(Behaviour& behaviour, plugin::Environment& environment,
                std::unique_ptr<plugin::Transport> inner)
      : ForwardingTransport(std::move(inner)), behaviour_(behaviour), environment_(environment) {}
  ~FakeTransport() override { DestroyInner(); }

  void Connect(const plugin::PeerInfo& peer, StatusCallback done) override {
    if (behaviour_.connecting == Behaviour::kFailsOnListener && peer.dialled_address.empty()) {
      return done({plugin::Code::kUnavailable, "the device refuses queue pairs"});
    }
    if (behaviour_.connecting == Behaviour::kHangs) {
      std::lock_guard lock(mutex_);
      waiting_[peer.id] = std::move(done);
    } else if (behaviour_.connecting == Behaviour::kNeedsTwin) {
      {
        std::lock_guard lock(mutex_);
        waiting_[peer.id] = std::move(done);
      }
      inner().Connect(peer, [this, id = peer.id](const plugin::Status&) {
        environment_.SendToTwin(id, std::string(plugin::kMaxMessageSize, 't'));
      });
    } else {
      inner().Connect(peer, std::move(done));
    }
  }
  void OnTwinMessage(PeerId peer, std::string_view message) override {
    EXPECT_TRUE(message == std::string(plugin::kMaxMessageSize, 't'));
    FinishConnect(peer, {});
  }
  void Disconnect(PeerId peer, StatusCallback done) override {
    FinishConnect(peer, {plugin::Code::kCancelled, "disconnected"});
    inner().Disconnect(peer, std::move(done));
  }
  Link* link() override { return behaviour_.has_link ? this : nullptr; }
  ExportAllocator* allocator() override { return this; }

 private:
  TensorView Allocate(uint64_t) override { return {}; }
  void Free(void*) override {}
  void Trim() override { ++behaviour_.trims; }

  void FinishConnect(PeerId peer, plugin::Status status) {
    std::unique_lock lock(mutex_);
    auto node = waiting_.extract(peer);
    lock.unlock();
    if (node) node.mapped()(std::move(status));
  }

  plugin::Status Listen(std::string_view address, std::string* bound) override {
    listens_ = true;
    return ForwardingTransport::Listen(address, bound);
  }
  void Dial(PeerId peer, std::string_view address, int64_t timeout_ms,
            StatusCallback done) override {
    if (address.starts_with(kAlias)) address.remove_prefix(kAlias.size());
    ForwardingTransport::Dial(peer, address, timeout_ms, std::move(done));
  }
  void SendControl(PeerId peer, std::string_view message) override {
    std::string edited(message);
    if (behaviour_.edit_control) behaviour_.edit_control(listens_, edited);
    if (!edited.empty()) ForwardingTransport::SendControl(peer, edited);
  }
  void SendMessage(PeerId peer, std::string_view message) override {
    ++behaviour_.link_messages;
    std::string edited(message);
    if (behaviour_.edit_link) behaviour_.edit_link(edited);
    inner().link()->SendMessage(peer, edited);
  }

  Behaviour& behaviour_;
  plugin::Environment& environment_;
  bool listens_ = false;
  std::mutex mutex_;
  std::map<PeerId, StatusCallback> waiting_;
};

// Two transports: "slow", which is also the bootstrap, and the better "fast".
class HostTest : public ::testing::Test {
 protected:
  HostTest() {
    Register("fast", 2, fast_);
    Register("slow", 1, slow_);
  }

  void Register(std::string name, int priority, Behaviour& behaviour) {
    EXPECT_OK(hosts_.registry->Add(
        std::move(name), priority,
        [&behaviour, hub = std::make_shared<TransportRegistry>()](
            plugin::Environment& environment, std::unique_ptr<plugin::Transport>* transport) {
          *transport = std::make_unique<FakeTransport>(behaviour, environment,
                                                       hub->Create("inproc", environment).value());
          return plugin::Status();
        }));
  }

  // Moves a tensor from the client to the only worker, and returns the worker's view of the pair.
  static PeerStats Exercise(const Members& m) {
    m[1]->Send(0, {1, 1}, Pattern(5000, 1));
    EXPECT_TRUE(IsPattern(Get(m[0]->Recv(1, {1, 1})), 5000, 1));
    EXPECT_EQ(m[0]->StatsFor(1).transport, m[1]->StatsFor(0).transport);
    EXPECT_EQ(m[0]->StatsFor(1).rejected, m[1]->StatsFor(0).rejected);
    return m[0]->StatsFor(1);
  }

  Behaviour fast_;
  Behaviour slow_;
  HostOptions hosts_{.registry = std::make_shared<TransportRegistry>(), .bootstrap = "slow"};
};

TEST_F(HostTest, GroupsWithDifferentTransportsShareAWorker) {
  fast_.connecting = Behaviour::kNeedsTwin;
  TestCluster cluster(1, hosts_);
  ASSERT_OK_AND_ASSIGN(const Members best, cluster.Form(cluster.Options()));
  ASSERT_OK_AND_ASSIGN(const Members forced, cluster.Form(cluster.Options({"slow", "fast"})));
  EXPECT_EQ(Exercise(best).transport, "fast");
  EXPECT_EQ(slow_.link_messages, 0);
  EXPECT_EQ(Exercise(forced).transport, "slow");
}

TEST_F(HostTest, ATransportThatFailsOnOneSideIsRejectedWithItsReasonUnlessForced) {
  fast_.connecting = Behaviour::kFailsOnListener;
  TestCluster cluster(1, hosts_);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options()));
  const PeerStats stats = Exercise(m);
  EXPECT_EQ(stats.transport, "slow");
  EXPECT_EQ(stats.rejected, std::vector<std::string>{"fast: the device refuses queue pairs"});
  EXPECT_FAILS(cluster.Form(cluster.Options({"fast"})), "worker 0", "refuses queue pairs");
}

TEST_F(HostTest, ATransportThatHangsLeavesTimeForTheNext) {
  fast_.connecting = Behaviour::kHangs;
  TestCluster cluster(1, hosts_);
  GroupOptions options = cluster.Options();
  options.connect_timeout = absl::Seconds(9);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(options));
  EXPECT_EQ(Exercise(m).rejected,
            std::vector<std::string>{"fast: it did not connect within 3.0 s"});
}

TEST_F(HostTest, ATransportWithNoLinkBorrowsAnothersOrUsesTheControlChannel) {
  fast_.has_link = false;
  for (const bool slow_has_link : {false, true}) {
    slow_.has_link = slow_has_link;
    TestCluster cluster(1, hosts_);
    ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options({"fast"})));
    EXPECT_EQ(Exercise(m).transport, "fast");
    m[0]->group().Post(1, std::string(200'000, 'x'));
    EXPECT_TRUE(testing::Eventually([&] { return m[1]->messages().size() == 1; }));
    EXPECT_EQ(slow_.link_messages > 0, slow_has_link);
  }
}

TEST_F(HostTest, MembersMayPostBeforeTheGroupHasFormed) {
  std::mutex mutex;
  Members members;
  const HandlerFactory greet_all = [&](const std::shared_ptr<Group>& group) {
    for (int rank = 0; rank < group->size(); ++rank) {
      if (rank != group->rank()) group->Post(rank, "hello");
    }
    std::lock_guard lock(mutex);
    return members.emplace_back(std::make_shared<TestMember>(group));
  };
  hosts_.listen = "here";
  hosts_.on_invited = greet_all;
  std::unique_ptr<Host> hosts[3];
  for (auto& host : hosts) {
    ASSERT_OK_AND_ASSIGN(host, Host::Create(hosts_));
  }
  ASSERT_OK(Get(hosts[2]->FormGroup({.addresses = {hosts[0]->address(), hosts[1]->address()},
                                     .connect_timeout = testing::kPatience,
                                     .peer_timeout = testing::kPatience},
                                    greet_all)));
  ASSERT_EQ(members.size(), 3);
  for (const auto& member : members) {
    EXPECT_TRUE(testing::Eventually([&] { return member->messages().size() == 2; }));
  }
}

TEST_F(HostTest, AGroupsEndEmptiesTheCachesUnlessItCouldMoveNoTensor) {
  struct Idle final : GroupHandler {
    explicit Idle(bool moves) : moves(moves) {}
    void OnMessage(int, std::string_view) override {}
    void OnEnd(const absl::Status&) override {}
    bool moves_tensors() const override { return moves; }
    const bool moves;
  };
  hosts_.listen = "here";
  for (const bool moves : {false, true}) {
    hosts_.on_invited = [moves](const auto&) { return std::make_shared<Idle>(moves); };
    {
      ASSERT_OK_AND_ASSIGN(const auto worker, Host::Create(hosts_));
      ASSERT_OK_AND_ASSIGN(const auto client, Host::Create(hosts_));
      ASSERT_OK(Get(client->FormGroup({.addresses = {worker->address()},
                                       .connect_timeout = testing::kPatience,
                                       .peer_timeout = testing::kPatience},
                                      hosts_.on_invited)));
    }
    EXPECT_EQ(fast_.trims > 0, moves);
  }
}

TEST_F(HostTest, BadOptionsAreRefusedByName) {
  ASSERT_OK(hosts_.registry->Add("absent", 3, [](plugin::Environment&, auto*) {
    return plugin::Status(plugin::Code::kUnavailable, "there is no such card");
  }));
  TestCluster cluster(2, hosts_);
  EXPECT_FAILS(cluster.Form(cluster.Options({"pigeon"})), "\"pigeon\"", "fast");
  EXPECT_FAILS(cluster.Form(cluster.Options({"absent"})), "absent", "no such card");
  GroupOptions options = cluster.Options();
  options.window = 0;
  EXPECT_FAILS(cluster.Form(options), "window");
  options = cluster.Options();
  options.addresses[1] = options.addresses[0];
  EXPECT_FAILS(cluster.Form(options), "workers 0 and 1", "once");
  options.addresses[1].insert(0, kAlias);
  EXPECT_FAILS(cluster.Form(options), "worker 1 (alias", "the same process as worker 0");
  options.addresses[1] = "nowhere";
  EXPECT_FAILS(cluster.Form(options), "cannot reach worker 1 (nowhere)");

  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options()));
  EXPECT_EQ(m[2]->StatsFor(0).rejected,
            std::vector<std::string>{"absent: on the client, there is no such card"});
  EXPECT_FAILS(Get(m[0]->Send(0, {}, Pattern(1, 1))), "rank 0 is not a peer");
  EXPECT_FAILS(Get(m[0]->Recv(3, {})), "rank 3 is not a peer");
  EXPECT_FAILS(Get(m[0]->Send(1, {}, Tensor())), "null");
  m[0]->Recv(1, {});
  EXPECT_FAILS(Get(m[0]->Recv(1, {})), "awaited already");
}

TEST_F(HostTest, AMissingBootstrapIsNotBlamedOnOneOfItsSettings) {
  hosts_.bootstrap = "pigeon";
  hosts_.settings = {{"pigeon.loft", "3"}};
  const absl::Status status = Host::Create(hosts_).status();
  EXPECT_TRUE(status.message().starts_with("there is no transport called \"pigeon\"")) << status;
}

TEST_F(HostTest, AHostThatTakesNoInvitationsOrSpeaksAnotherVersionSaysSo) {
  std::atomic<bool> newer = false;
  slow_.edit_control = [&](bool, std::string& message) {
    if (newer && message[0] == static_cast<char>(Control::kKnock)) ++message[5];
  };
  TestCluster cluster(0, hosts_);
  hosts_.listen = "private";
  ASSERT_OK_AND_ASSIGN(const std::unique_ptr<Host> host, Host::Create(hosts_));
  GroupOptions options = cluster.Options();
  options.addresses = {host->address()};
  EXPECT_FAILS(cluster.Form(options), "worker 0 (private", "does not join groups");
  newer = true;
  EXPECT_FAILS(cluster.Form(options), "worker 0 (private",
               absl::StrCat("protocol version ", kProtocolVersion, ", and the caller ",
                            kProtocolVersion + 1));
}

TEST_F(HostTest, AHandshakeThatStallsEndsOnADeadlineAtEitherEnd) {
  std::atomic<bool> mute_listener = false;
  slow_.edit_control = [&](bool from_listener, std::string& message) {
    if (from_listener == mute_listener) message.clear();
  };
  hosts_.greeting_timeout = absl::Milliseconds(100);
  TestCluster cluster(1, hosts_);
  GroupOptions options = cluster.Options();
  options.connect_timeout = absl::InfiniteDuration();
  EXPECT_FAILS(cluster.Form(options), "cannot reach worker 0", "closed");

  hosts_.greeting_timeout = absl::InfiniteDuration();
  TestCluster patient(1, hosts_);
  mute_listener = true;
  options = patient.Options();
  options.connect_timeout = absl::Milliseconds(100);
  EXPECT_FAILS(patient.Form(options), "cannot reach worker 0");
}

TEST_F(HostTest, HeartbeatsKeepAnIdlePairAliveAndSilenceEndsIt) {
  std::atomic<int> heartbeats = 0;
  // Longer than the timeout, which is ten of them.
  constexpr int kBeforeFreezing = 12;
  slow_.edit_control = [&](bool from_listener, std::string& message) {
    if (!from_listener) return;
    if (heartbeats == kBeforeFreezing) return message.clear();
    if (message[0] == static_cast<char>(Control::kHeartbeat)) ++heartbeats;
  };
  TestCluster cluster(1, hosts_);
  GroupOptions options = cluster.Options();
  options.peer_timeout = absl::Seconds(2);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(options));
  EXPECT_FAILS(Get(m[1]->Recv(0, {1, 1})), m[1]->group().Describe(0) + " stopped answering");
  EXPECT_EQ(heartbeats, kBeforeFreezing);
  EXPECT_FAILS(m[0]->AwaitEnd(), "worker 0", "stopped answering");
}

TEST_F(HostTest, AConnectionThatBreaksWithoutAWordEndsTheGroupAtOnce) {
  slow_.edit_control = [](bool, std::string& message) {
    if (message[0] == static_cast<char>(Control::kGoodbye)) message.clear();
  };
  TestCluster cluster(1, hosts_);
  GroupOptions options = cluster.Options();
  options.peer_timeout = absl::InfiniteDuration();
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(options));
  cluster.host(0).reset();
  EXPECT_FAILS(m[1]->AwaitEnd(), m[1]->group().Describe(0) + " disconnected");
}

TEST_F(HostTest, AReceiveFromAWorkerThatCannotBeReachedFailsEverywhere) {
  TestCluster cluster(2, hosts_);
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(cluster.Options({"fast"})));
  fast_.connecting = Behaviour::kFailsOnListener;
  EXPECT_FAILS(Get(m[1]->Recv(0, {1, 1})), "cannot reach", "worker 0", "worker 1", "queue pairs");
  EXPECT_FAILS(m[2]->AwaitEnd(), "cannot reach", "queue pairs");
}

TEST_F(HostTest, TheThreadThatEndsAGroupRunsNoDeleterOfAnUnsentTensor) {
  static constexpr char kByte = 0;
  std::thread::id deleted_on[2];
  const auto lent = [](std::thread::id& thread) {
    return Tensor(DType::kUint8, {1}, WrapStorage(&kByte, 1, Storage::Access::kReadOnly, [&thread] {
                    thread = std::this_thread::get_id();
                  }));
  };
  TestCluster cluster(2, hosts_);
  GroupOptions options = cluster.Options({"fast"});
  options.window = 1;
  ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(options));
  fast_.connecting = Behaviour::kHangs;
  ASSERT_OK(Get(m[0]->Send(2, {1, 0}, Pattern(1, 0))));
  const Future<> lacks_credit = m[0]->Send(2, {1, 1}, lent(deleted_on[0]));
  const Future<> lacks_connection = m[0]->Send(1, {1, 1}, lent(deleted_on[1]));

  m[0]->group().Close(absl::OkStatus());
  EXPECT_FAILS(Get(lacks_credit), "left");
  EXPECT_FAILS(Get(lacks_connection), "left");
  EXPECT_FAILS(m[0]->AwaitEnd(), "left");
  for (const std::thread::id thread : deleted_on) {
    EXPECT_NE(thread, std::thread::id());
    EXPECT_NE(thread, std::this_thread::get_id());
  }
}

TEST_F(HostTest, APeerThatBreaksTheProtocolEndsItsGroupAndNoOther) {
  std::string forged;
  fast_.edit_link = [&](std::string& message) { message = forged; };
  TestCluster cluster(1, hosts_);
  ASSERT_OK_AND_ASSIGN(const Members other, cluster.Form(cluster.Options({"slow"})));
  const auto encode = [](auto... frames) {
    FrameQueue queue;
    (queue.Add(frames), ...);
    std::vector<std::string> messages;
    queue.TakeAll(messages);
    return messages[0];
  };
  const auto offer = [](uint64_t id) { return OfferFrame{{{1, id}, 0, false, DType::kInt8}, "x"}; };
  const std::pair<std::string, std::string> cases[] = {
      {"nonsense", "unknown type"},
      {encode(ReleaseFrame{1}), "does not hold"},
      {encode(CreditFrame{3}), "3 credits"},
      {encode(offer(1), offer(1)), "twice"},
      {encode(offer(1), offer(2), offer(3)), "beyond the window"},
  };
  for (const auto& [frames, complaint] : cases) {
    forged = frames;
    GroupOptions options = cluster.Options();
    options.window = 2;
    ASSERT_OK_AND_ASSIGN(const Members m, cluster.Form(options));
    m[1]->group().Post(0, "");
    for (const auto& member : m) {
      EXPECT_FAILS(member->AwaitEnd(), "the client broke the protocol", complaint);
    }
  }
  EXPECT_EQ(Exercise(other).transport, "slow");
}

}  // namespace
}  // namespace weft::comm
