#include <gtest/gtest.h>

#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "core/base/testing.h"
#include "core/transport/conformance/conformance.h"
#include "plugins/support/tcp_socket.h"
#include "plugins/support/test_caller.h"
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

// The test plays the twin that calls.
class ListenerTest : public ::testing::Test {
 protected:
  void Invite(const std::string& dialled = "127.0.0.1") {
    struct Heard {
      std::mutex mutex;
      Introduction introduction{};
      Invitation invitation{};
    };
    const auto heard = std::make_shared<Heard>();
    connected_ = host_->Connect({1, kProtocol, kSecret}, [heard](const std::string& message) {
      const std::lock_guard lock(heard->mutex);
      if (FromBytes(message, &heard->invitation)) return;
      EXPECT_TRUE(FromBytes(message.substr(0, sizeof(Introduction)), &heard->introduction));
    });
    host_->MailboxFor(1)(std::string(BytesOf(Introduction{UINT64_MAX, ours_})) + dialled + "\n");
    ASSERT_TRUE(Eventually([&] {
      const std::lock_guard lock(heard->mutex);
      theirs_ = heard->introduction.nonce;
      return (port_ = heard->invitation.port) != 0;
    }));
  }

  void Connect() {
    for (const Lane lane : {kLink, kBulk}) {
      const Caller& caller = lanes_.emplace_back(port_);
      caller.Say(WithProof({lane, true}, kSecret, theirs_));
      const std::string answer = caller.Hear(sizeof(Hello) + kProofSize);
      EXPECT_EQ(answer, WithProof({lane, false}, kSecret, ours_));
      EXPECT_EQ(answer.find(kSecret), std::string::npos);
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
  const Nonce ours_ = NewNonce();
  Nonce theirs_ = {};
  int port_ = 0;
  std::vector<Caller> lanes_;
};

TEST_F(ListenerTest, ListensOnlyWhereItWasDialledAndOnlyUntilItsTwinHasCalled) {
  Invite();
  EXPECT_FALSE(Caller(port_, "127.0.0.2").is_connected());
  Connect();
  EXPECT_FALSE(Caller(port_).is_connected());
}

// The peer came through a port forwarder. Only a listener on every address answers at 127.0.0.2.
TEST_F(ListenerTest, ListensNoFurtherThanTheFrontDoor) {
  for (const char* front_door : {"127.0.0.1:7070", "localhost:7070", ""}) {
    for (const char* dialled : {"192.0.2.7", "0.0.0.0", "::"}) {
      host_ = NewHost({{"host.listen", front_door}});
      Invite(dialled);
      EXPECT_TRUE(Caller(port_).is_connected()) << front_door << " " << dialled;
      EXPECT_FALSE(Caller(port_, "127.0.0.2").is_connected()) << front_door << " " << dialled;
    }
  }
  host_ = NewHost({{"host.listen", "127.0.0.3:7070"}});
  Invite("192.0.2.7");
  EXPECT_TRUE(Caller(port_, "127.0.0.3").is_connected());
  EXPECT_FALSE(Caller(port_).is_connected());
}

TEST_F(ListenerTest, TellsStrangersNothingAndWaitsForItsTwin) {
  Invite();
  std::deque<Caller> silent;
  for (int i = 0; i < 100; ++i) silent.emplace_back(port_);
  EXPECT_TRUE(silent.front().IsDropped());
  const std::string hello = WithProof({kLink, true}, kSecret, theirs_);
  silent.emplace_back(port_).Say(hello.substr(0, hello.size() / 2));
  for (const std::string& words : {
           WithProof({kLink, true}, "", theirs_),
           WithProof({kLink, true}, "the pair's secreT", theirs_),
           WithProof({kLink, true}, kSecret, ours_),  // As if overheard on another day.
           WithProof({kLink, false}, kSecret, theirs_),
           std::string(BytesOf(Hello{kBulk, true})) + hello.substr(sizeof(Hello)),
           Garbage(999),
       }) {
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
