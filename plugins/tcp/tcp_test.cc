#include <gtest/gtest.h>
#include <sys/socket.h>

#include <atomic>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "core/base/testing.h"
#include "core/transport/conformance/conformance.h"
#include "plugins/support/tcp_socket.h"
#include "plugins/tcp/protocol.h"

WEFT_CONFORMANCE_SUITE(Tcp, {.transport = "tcp"});

namespace weft::plugin::tcp {
namespace {

using conformance::Outcome;
using conformance::TestHost;
using testing::Eventually;

constexpr std::string_view kSecret = "the pair's secret";

std::unique_ptr<TestHost> NewHost(TestHost::Settings settings = {}) {
  return TestHost::Create(*TransportRegistry::Default(), "tcp", std::move(settings)).value();
}

// One blocking end of a connection to loopback.
class Caller {
 public:
  explicit Caller(int port, const std::string& host = "127.0.0.1") {
    std::vector<SocketAddress> addresses;
    EXPECT_TRUE(Resolve({host, port}, /*numeric_only=*/true, &addresses).ok());
    is_connected_ = connect(socket_.get(), addresses[0].get(), addresses[0].size) == 0;
  }

  bool is_connected() const { return is_connected_; }
  void Say(std::string_view bytes) const {
    EXPECT_EQ(send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
  }
  // Fewer bytes only if the connection has ended.
  std::string Hear(size_t size) const {
    std::string bytes(size, '\0');
    bytes.resize(std::max<ssize_t>(0, recv(socket_.get(), bytes.data(), size, MSG_WAITALL)));
    return bytes;
  }

 private:
  Descriptor socket_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  bool is_connected_ = false;
};

std::string HelloFor(Lane lane, std::string_view secret = kSecret) {
  return std::string(BytesOf(Hello{lane, true})) + std::string(secret);
}

// The test plays the twin that calls.
class ListenerTest : public ::testing::Test {
 protected:
  void Invite() {
    const auto port = std::make_shared<std::atomic<int>>(0);
    connected_ = host_->Connect({1, kProtocol, kSecret}, [port](const std::string& message) {
      if (Invitation invitation{}; FromBytes(message, &invitation)) *port = invitation.port;
    });
    host_->MailboxFor(1)(std::string(BytesOf(Introduction{UINT64_MAX})) + "127.0.0.1\n");
    ASSERT_TRUE(Eventually([&] { return (port_ = *port) != 0; }));
  }

  void Connect() {
    for (const Lane lane : {kLink, kBulk}) {
      const Caller& caller = lanes_.emplace_back(port_);
      caller.Say(HelloFor(lane));
      EXPECT_EQ(caller.Hear(HelloFor(lane).size()).substr(sizeof(Hello)), kSecret);
    }
    ASSERT_OK(connected_.Wait());
  }

  void ExpectFailure(std::string_view cause) {
    ASSERT_TRUE(Eventually([&] { return !host_->failure(1).ok(); }));
    EXPECT_FAILS(host_->failure(1), cause);
  }

  std::string destination_ = std::string(100, '.');
  std::unique_ptr<TestHost> host_ = NewHost();
  Outcome connected_;
  int port_ = 0;
  std::vector<Caller> lanes_;
};

TEST_F(ListenerTest, ListensOnlyWhereItWasDialledAndOnlyUntilItsTwinHasCalled) {
  Invite();
  EXPECT_FALSE(Caller(port_, "127.0.0.2").is_connected());
  Connect();
  EXPECT_FALSE(Caller(port_).is_connected());
}

TEST_F(ListenerTest, TellsStrangersNothingAndWaitsForItsTwin) {
  Invite();
  std::vector<Caller> silent;
  silent.reserve(40);
  for (int i = 0; i < 40; ++i) silent.emplace_back(port_);
  for (const std::string& words :
       {HelloFor(kLink, "the pair's secreT"), std::string(999, '\xff')}) {
    const Caller stranger(port_);
    stranger.Say(words);
    EXPECT_EQ(stranger.Hear(1), "");
  }
  Connect();
}

TEST_F(ListenerTest, RefusesAFrameThatIsTooLong) {
  Invite();
  Connect();
  lanes_[kLink].Say(BytesOf(FrameHeader{FrameHeader::kMessage, UINT32_MAX}));
  ExpectFailure("too long");
}

TEST_F(ListenerTest, RefusesAChunkThatWasNotRequested) {
  Invite();
  Connect();
  lanes_[kBulk].Say(BytesOf(ChunkHeader{7, 1}));
  ExpectFailure("not requested");
}

TEST_F(ListenerTest, RefusesAChunkThatOverrunsItsTensor) {
  Invite();
  Connect();
  const Outcome fetched = host_->Fetch(1, 7, {destination_.data(), 50}, BytesOf(Ticket{7, 50}));
  lanes_[kBulk].Say(std::string(BytesOf(ChunkHeader{7, 51})) + std::string(51, 'x'));
  ExpectFailure("does not fit");
  EXPECT_FALSE(fetched.Wait().ok());
  EXPECT_EQ(destination_, std::string(100, '.'));
}

TEST_F(ListenerTest, TakesChunksAndFramesThatComeAByteAtATime) {
  Invite();
  Connect();
  const Outcome fetched = host_->Fetch(1, 7, {destination_.data(), 5}, BytesOf(Ticket{7, 5}));
  const std::string words[kLanes] = {
      std::string(BytesOf(FrameHeader{FrameHeader::kMessage, 2})) + "hi",
      std::string(BytesOf(ChunkHeader{7, 2})) + "he" + std::string(BytesOf(ChunkHeader{7, 3})) +
          "llo"};
  for (const Lane lane : {kLink, kBulk}) {
    for (const char& byte : words[lane]) {
      lanes_[lane].Say({&byte, 1});
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  ASSERT_OK(fetched.Wait());
  EXPECT_EQ(destination_.substr(0, 6), "hello.");
  EXPECT_TRUE(
      Eventually([&] { return host_->link_messages(1) == std::vector<std::string>{"hi"}; }));
}

TEST_F(ListenerTest, AMessageAndASmallTensorPassALargeTensorThatIsStuck) {
  Invite();
  Connect();
  std::string large(64 * kMiB, 'L');
  ASSERT_OK(host_->Offer(1, 1, {large.data(), large.size()}).Wait());
  ASSERT_OK(host_->Offer(1, 2, {destination_.data(), 1}).Wait());
  for (const Ticket ticket : {Ticket{1, large.size()}, Ticket{2, 1}}) {
    lanes_[kLink].Say(std::string(BytesOf(FrameHeader{FrameHeader::kRequest, sizeof ticket})) +
                      std::string(BytesOf(ticket)));
  }
  ChunkHeader header{};
  ASSERT_TRUE(FromBytes(lanes_[kBulk].Hear(sizeof header), &header));
  host_->transport().link()->SendMessage(1, "hi");
  EXPECT_EQ(lanes_[kLink].Hear(sizeof(FrameHeader) + 2).substr(sizeof(FrameHeader)), "hi");

  uint64_t ahead = 0;
  while (header.transfer == 1) {
    ahead += lanes_[kBulk].Hear(header.size).size();
    ASSERT_TRUE(FromBytes(lanes_[kBulk].Hear(sizeof header), &header));
  }
  EXPECT_LT(ahead, large.size() / 2);
  ASSERT_OK(host_->Disconnect(1).Wait());
}

TEST_F(ListenerTest, ListensWithinThePortsOfItsSetting) {
  HostPort taken{"127.0.0.1", 0};
  std::shared_ptr<TcpSocket> holder;
  ASSERT_TRUE(TcpSocket::Listen(&taken, &holder).ok());
  host_ = NewHost({{"ports", std::to_string(taken.port)}});
  const auto twin = NewHost();
  twin->Connect(2, *host_, 1, kSecret, "127.0.0.1:1");
  EXPECT_FAILS(host_->Connect(1, *twin, 2, kSecret).Wait(), "tcp.ports");
  ASSERT_OK(twin->Disconnect(2).Wait());

  host_ = NewHost({{"ports", absl::StrCat(taken.port - 20, "-", taken.port)}});
  Invite();
  EXPECT_GE(port_, taken.port - 20);
  EXPECT_LT(port_, taken.port);
}

TEST(TcpTest, ConnectsToAHostThatWasDialledByName) {
  const auto a = NewHost();
  const auto b = NewHost();
  const Outcome first = a->Connect(1, *b, 2, kSecret);
  EXPECT_OK(b->Connect(2, *a, 1, kSecret, "localhost:7070").Wait());
  EXPECT_OK(first.Wait());
}

TEST(TcpTest, NamesABadSetting) {
  for (const char* ports : {"", "0", "7-", "-7", "9-7", "70000", "1-2-3", "seven"}) {
    EXPECT_FAILS(TestHost::Create(*TransportRegistry::Default(), "tcp", {{"ports", ports}}),
                 "tcp.ports")
        << ports;
  }
}

}  // namespace
}  // namespace weft::plugin::tcp
