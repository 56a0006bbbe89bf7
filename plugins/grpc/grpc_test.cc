#include <dirent.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "core/base/testing.h"
#include "core/transport/conformance/conformance.h"
#include "plugins/support/tcp_socket.h"

WEFT_CONFORMANCE_SUITE(Grpc, {.transport = "grpc"});

namespace weft::plugin::rpc {
namespace {

using conformance::Block;
using conformance::Outcome;
using conformance::TestHost;
using testing::Eventually;

constexpr size_t kMiB = 1 << 20;

std::unique_ptr<TestHost> NewHost() {
  return TestHost::Create(*TransportRegistry::Default(), "grpc").value();
}

int CountEntries(const char* folder) {
  int count = 0;
  DIR* stream = opendir(folder);
  while (readdir(stream) != nullptr) ++count;
  closedir(stream);
  return count;
}

// A plain TCP listener on loopback.
struct Listener {
  Listener() { EXPECT_TRUE(TcpSocket::Listen(&address, &socket).ok()); }
  bool called(int wait_ms = 0) const {
    pollfd descriptor = {socket->descriptor(), POLLIN};
    return poll(&descriptor, 1, wait_ms) > 0;
  }

  HostPort address = {"127.0.0.1", 0};
  std::shared_ptr<TcpSocket> socket;
};

// Forwards connections to `target`. Frozen, it leaves them open and unread, as a stopped peer does.
class Forwarder {
 public:
  explicit Forwarder(const std::string& target) {
    HostPort address;
    EXPECT_TRUE(ParseAddress(target, &address).ok() && Resolve(address, true, &target_).ok());
    acceptor_ = std::jthread([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        if (listener_.called(20)) Forward();
      }
    });
  }

  std::string address() const { return listener_.address.ToString(); }
  // Freezes each connection once it has carried this many bytes in one direction.
  void FreezeAfter(size_t bytes) { limit_ = bytes; }
  bool frozen() const { return frozen_; }
  int connections() const { return connections_; }

 private:
  void Forward() {
    std::string remote;
    const std::shared_ptr<TcpSocket> in = listener_.socket->Accept(&remote);
    std::shared_ptr<TcpSocket> out;
    ASSERT_TRUE(in != nullptr && TcpSocket::StartConnect(target_.front(), &out).ok());
    ++connections_;
    threads_.emplace_back([=, this](const std::stop_token& stop) { Pump(stop, *in, *out); });
    threads_.emplace_back([=, this](const std::stop_token& stop) { Pump(stop, *out, *in); });
  }

  void Pump(const std::stop_token& stop, const TcpSocket& from, const TcpSocket& to) {
    std::vector<char> buffer(64 * 1024);
    std::string_view held;
    for (size_t total = 0; !stop.stop_requested();) {
      if (total >= limit_) {
        frozen_ = true;
        poll(nullptr, 0, 20);
        continue;
      }
      pollfd ready =
          held.empty() ? pollfd{from.descriptor(), POLLIN} : pollfd{to.descriptor(), POLLOUT};
      if (poll(&ready, 1, 20) <= 0) continue;
      const ssize_t count = held.empty() ? read(ready.fd, buffer.data(), buffer.size())
                                         : send(ready.fd, held.data(), held.size(), MSG_NOSIGNAL);
      if (count <= 0) return to.Shutdown();
      if (held.empty()) {
        held = {buffer.data(), static_cast<size_t>(count)};
      } else {
        held.remove_prefix(count);
        total += count;
      }
    }
  }

  Listener listener_;
  std::vector<SocketAddress> target_;
  std::atomic<size_t> limit_ = SIZE_MAX;
  std::atomic<bool> frozen_ = false;
  std::atomic<int> connections_ = 0;
  std::vector<std::jthread> threads_;
  std::jthread acceptor_;
};

// The server knows the client as peer 1, and the client the server as peer 2.
class GrpcTest : public ::testing::Test {
 protected:
  // gRPC must have nothing to say about any of the failures here.
  void SetUp() override { ::testing::internal::CaptureStderr(); }
  void TearDown() override {
    client_.reset();
    server_.reset();
    EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  }

  std::string Listen(std::string_view address = "127.0.0.1:0") {
    return server_->Listen(address).value();
  }
  void Connect(const std::string& address) {
    ASSERT_OK(client_->Dial(2, address).Wait());
    const Outcome accepted = server_->Connect(1, *client_, 2, "secret");
    ASSERT_OK(client_->Connect(2, *server_, 1, "secret", address).Wait());
    ASSERT_OK(accepted.Wait());
  }
  TensorView NewBuffer(size_t size) { return blocks_.emplace_back(size).view(); }

  std::deque<Block> blocks_;
  std::unique_ptr<TestHost> server_ = NewHost();
  std::unique_ptr<TestHost> client_ = NewHost();
};

TEST_F(GrpcTest, ExplainsAddressesThatItCannotUse) {
  for (const char* bad : {"", "7070", "host", "host:", ":7070", "host:65536", "host:-1", "host:1x",
                          "::1:7070", "[::1]", "unix:/tmp/x:1"}) {
    EXPECT_FAILS(server_->Listen(bad), "HOST:PORT") << bad;
    EXPECT_FAILS(client_->Dial(1, bad).Wait(), "HOST:PORT") << bad;
  }
  const std::string address = Listen();
  EXPECT_FAILS(client_->Listen(address), address, "already in use");
}

TEST_F(GrpcTest, ConnectsByName) {
  const std::string address = Listen("localhost:0");
  EXPECT_TRUE(address.starts_with("localhost:"));
  Connect(address);
}

TEST_F(GrpcTest, ConnectsOverIpv6) {
  const absl::StatusOr<std::string> address = server_->Listen("[::1]:0");
  if (!address.ok()) GTEST_SKIP() << address.status();
  EXPECT_TRUE(address->starts_with("[::1]:"));
  Connect(*address);
}

// As a listener on [::] does. We and gRPC must spell such a caller's address alike.
TEST_F(GrpcTest, TakesIpv4CallersOnAnIpv6Socket) {
  const absl::StatusOr<std::string> address = server_->Listen("[::ffff:127.0.0.1]:0");
  if (!address.ok()) GTEST_SKIP() << address.status();
  Connect("127.0.0.1" + address->substr(address->rfind(':')));
}

TEST_F(GrpcTest, SaysWhyADialTimedOut) {
  std::optional<Listener> listener(std::in_place);
  const std::string address = listener->address.ToString();
  EXPECT_FAILS(client_->Dial(1, address, 300).Wait(), address, "did not answer");
  listener.reset();
  plugin::PeerId peer = 1;
  EXPECT_TRUE(Eventually([&] {
    return testing::FailsWith(client_->Dial(++peer, address, 100).Wait(), {address, "refused"});
  }));
}

TEST_F(GrpcTest, ReachesAWorkerThatRestartsOnItsPortDuringTheDial) {
  const std::string address = Listen();
  ASSERT_NO_FATAL_FAILURE(Connect(address));
  server_.reset();
  EXPECT_TRUE(Eventually([&] { return !client_->failure(2).ok(); }));
  const Outcome dialled = client_->Dial(3, address);
  EXPECT_FALSE(dialled.WaitFor(std::chrono::milliseconds(100)));
  server_ = NewHost();
  ASSERT_OK(server_->Listen(address));
  EXPECT_OK(dialled.Wait());
}

TEST_F(GrpcTest, IgnoresProxyVariables) {
  const Listener proxy;
  const auto variables = {"grpc_proxy", "https_proxy", "http_proxy"};
  for (const char* name : variables)
    setenv(name, ("http://" + proxy.address.ToString()).c_str(), 1);
  unsetenv("no_proxy");
  unsetenv("no_grpc_proxy");
  Connect(Listen());
  EXPECT_FALSE(proxy.called());
  for (const char* name : variables) unsetenv(name);
}

TEST_F(GrpcTest, CannotConnectHostsThatMetAnotherWay) {
  EXPECT_FAILS(server_->Connect(1, *client_, 2, "secret").Wait(), "met over grpc");
  EXPECT_FAILS(client_->Connect(2, *server_, 1, "secret", "worker#1").Wait(), "met over grpc");
}

TEST_F(GrpcTest, CarriesOnAfterACallerThatIsNotAWorker) {
  const std::string address = Listen();
  HostPort parsed;
  std::vector<SocketAddress> resolved;
  std::shared_ptr<TcpSocket> socket;
  ASSERT_TRUE(ParseAddress(address, &parsed).ok() && Resolve(parsed, true, &resolved).ok() &&
              TcpSocket::StartConnect(resolved.front(), &socket).ok());
  pollfd descriptor = {socket->descriptor(), POLLOUT};
  ASSERT_EQ(poll(&descriptor, 1, 60'000), 1);
  constexpr std::string_view kRequest = "GET /index.html HTTP/1.1\r\nHost: weft\r\n\r\n";
  ASSERT_EQ(send(descriptor.fd, kRequest.data(), kRequest.size(), 0), kRequest.size());
  descriptor.events = POLLRDHUP;
  EXPECT_EQ(poll(&descriptor, 1, 60'000), 1);
  EXPECT_TRUE(server_->accepted().empty());
  Connect(address);
}

class GrpcFrozenTest : public GrpcTest, public ::testing::WithParamInterface<bool> {};

TEST_P(GrpcFrozenTest, StalledTensorsBlockNeitherMessagesNorDisconnect) {
  Forwarder forwarder(Listen());
  ASSERT_NO_FATAL_FAILURE(Connect(forwarder.address()));
  EXPECT_EQ(forwarder.connections(), 3);
  conformance::End sender = {server_.get(), 1};
  conformance::End receiver = {client_.get(), 2};
  if (GetParam()) std::swap(sender, receiver);

  // Late enough for HTTP/2's window to have outgrown the sockets' buffers.
  forwarder.FreezeAfter(40 * kMiB);
  const TensorView source = NewBuffer(128 * kMiB);
  const TensorView destination = NewBuffer(source.size);
  const Outcome fetched = receiver.Fetch(1, destination, sender.Offer(1, source).options());
  ASSERT_TRUE(Eventually([&] { return forwarder.frozen(); }));
  EXPECT_FALSE(fetched.WaitFor(std::chrono::milliseconds(300)));

  sender.link()->SendMessage(sender.peer, "offer");
  client_->transport().bootstrap()->SendControl(2, "heartbeat");
  EXPECT_TRUE(Eventually([&] {
    return !receiver.host->link_messages(receiver.peer).empty() &&
           !server_->control_messages(server_->accepted()[0]).empty();
  }));

  const Outcome released = sender.Release(1);
  ASSERT_OK(sender.Disconnect().Wait());
  EXPECT_TRUE(released.fired());
  blocks_.pop_front();
  forwarder.FreezeAfter(SIZE_MAX);
  EXPECT_FALSE(fetched.Wait().ok());
}

INSTANTIATE_TEST_SUITE_P(FromEitherEnd, GrpcFrozenTest, ::testing::Bool());

TEST_F(GrpcTest, ShutsDownThoughThePeerIgnoresTheHangUp) {
  Forwarder forwarder(Listen());
  ASSERT_NO_FATAL_FAILURE(Connect(forwarder.address()));
  forwarder.FreezeAfter(0);
  ASSERT_TRUE(Eventually([&] { return forwarder.frozen(); }));
  server_.reset();
  client_.reset();
}

TEST_F(GrpcTest, NeedsNoThreadForEachTransfer) {
  ASSERT_NO_FATAL_FAILURE(Connect(Listen()));
  const int before = CountEntries("/proc/self/task");
  const TensorView source = NewBuffer(32 * 1024);
  std::vector<Outcome> fetches;
  for (TransferId id = 1; id <= 3000; ++id) {
    const std::string options = server_->Offer(1, id, source).options();
    fetches.push_back(client_->Fetch(2, id, NewBuffer(source.size), options));
  }
  // gRPC's pool may grow a little on a loaded machine.
  EXPECT_LT(CountEntries("/proc/self/task"), before + 30);
  for (const Outcome& fetch : fetches) ASSERT_OK(fetch.Wait());
}

TEST_F(GrpcTest, LeavesNoDescriptorOfPeersThatHaveGone) {
  const std::string address = Listen();
  const int before = CountEntries("/proc/self/fd");
  for (PeerId peer = 1; peer <= 10; ++peer) {
    const std::unique_ptr<TestHost> client = NewHost();
    ASSERT_OK(client->Dial(1, address).Wait());
    server_->Connect(peer, *client, 1, std::to_string(peer));
    ASSERT_OK(client->Connect(1, *server_, peer, std::to_string(peer), address).Wait());
  }
  EXPECT_TRUE(Eventually([&] { return CountEntries("/proc/self/fd") <= before; }));
}

TEST_F(GrpcTest, SleepsWhenIdle) {
  ASSERT_NO_FATAL_FAILURE(Connect(Listen()));
  const auto cpu_time = [] {
    timespec time = {};
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return absl::DurationFromTimespec(time);
  };
  EXPECT_TRUE(Eventually([&] {
    const absl::Duration before = cpu_time();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return cpu_time() - before < absl::Milliseconds(5);
  }));
}

TEST(GrpcDeathTest, ExitsCleanlyWithWorkInFlight) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_mid_transfer = [] {
    const Block source(64 * kMiB);
    const Block destination(64 * kMiB);
    const auto server = NewHost();
    const auto client = NewHost();
    const std::string address = server->Listen("127.0.0.1:0").value();
    server->Connect(3, *client, 4, "secret");
    ASSERT_OK(client->Connect(4, *server, 3, "secret", address).Wait());
    client->Fetch(4, 1, destination.view(), server->Offer(3, 1, source.view()).options());
    std::exit(0);
  };
  EXPECT_EXIT(exit_mid_transfer(), ::testing::ExitedWithCode(0), "^$");
}

}  // namespace
}  // namespace weft::plugin::rpc
