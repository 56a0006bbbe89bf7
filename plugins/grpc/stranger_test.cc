// Callers that have not passed a host's front door.

#include <gtest/gtest.h>

#include <deque>
#include <optional>
#include <string>

#include "core/base/testing.h"
#include "core/transport/conformance/test_host.h"
#include "plugins/grpc/strangers.h"
#include "plugins/support/test_caller.h"

namespace weft::plugin::rpc {
namespace {

using conformance::Outcome;
using conformance::TestHost;
using testing::Eventually;

std::string BigEndian(uint32_t number) {
  return {static_cast<char>(number >> 24), static_cast<char>(number >> 16),
          static_cast<char>(number >> 8), static_cast<char>(number)};
}

// Just enough of HTTP/2 to begin a call, and to leave a message unfinished.
class RawCall : public Caller {
 public:
  RawCall(const std::string& address, const std::string& method,
          const std::string& encoding = "identity")
      : Caller(address) {
    const std::pair<std::string, std::string> fields[] = {
        {":method", "POST"},
        {":scheme", "http"},
        {":path", method.starts_with('/') ? method : "/weft.v1.Transport/" + method},
        {":authority", "weft"},
        {"te", "trailers"},
        {"content-type", "application/grpc"},
        {"weft-secret-bin", ""},
        {"grpc-encoding", encoding}};
    std::string headers;
    for (const auto& [name, value] : fields) {
      headers.append(1, '\0').append(1, static_cast<char>(name.size())).append(name);
      headers.append(1, static_cast<char>(value.size())).append(value);
    }
    Say("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + Frame(kSettings, 0, 0, "") +
        Frame(kSettings, kAcknowledge, 0, "") + Frame(kHeaders, kEndOfHeaders, 1, headers));
  }

  void BeginMessage(uint32_t size, size_t sent) const {
    Say(Frame(kData, 0, 1, '\0' + BigEndian(size)));
    const std::string part = Frame(kData, 0, 1, std::string(16 * kKiB, 'x'));
    for (size_t total = 0; total < sent && Say(part);) total += 16 * kKiB;
  }

  void SendCompressed(const std::string& message) const {
    Say(Frame(kData, 0, 1, '\1' + BigEndian(message.size()) + message));
  }

 private:
  static constexpr char kData = 0, kHeaders = 1, kSettings = 4;
  static constexpr char kAcknowledge = 1, kEndOfHeaders = 4;

  static std::string Frame(char type, char flags, uint32_t stream, const std::string& payload) {
    return BigEndian(payload.size()).substr(1) + type + flags + BigEndian(stream) + payload;
  }
};

class GrpcStrangerTest : public ::testing::Test {
 protected:
  static std::unique_ptr<TestHost> NewHost() {
    return TestHost::Create(*TransportRegistry::Default(), "grpc").value();
  }

  void ExpectServing() {
    ASSERT_OK(client_->Dial(2, address_).Wait());
    const Outcome accepted = server_->Connect(1, *client_, 2, "secret");
    EXPECT_OK(client_->Connect(2, *server_, 1, "secret", address_).Wait());
    EXPECT_OK(accepted.Wait());
  }

  const std::unique_ptr<TestHost> server_ = NewHost();
  const std::unique_ptr<TestHost> client_ = NewHost();
  const std::string address_ = server_->Listen("127.0.0.1:0").value();
};

TEST_F(GrpcStrangerTest, GarbageAHalfMessageAndSilenceLeaveItServing) {
  const Caller silent(address_);
  const Caller half(address_);
  half.Say("PRI * HTTP/2.0\r\n");
  const Caller garbage(address_);
  garbage.Say(Garbage(4096));
  EXPECT_TRUE(garbage.IsDropped());
  EXPECT_TRUE(server_->accepted().empty());
  ExpectServing();
}

TEST_F(GrpcStrangerTest, OpensNoLinkOrBulkStreamWithoutThePairsSecret) {
  const Outcome accepted = server_->Connect(7, *client_, 8, "the right secret");
  const RawCall link(address_, "Link");
  const RawCall bulk(address_, "Bulk");
  EXPECT_FAILS(client_->Connect(8, *server_, 7, "the wrong secret", address_).Wait(),
               "does not expect");
  EXPECT_TRUE(link.IsDropped());
  EXPECT_TRUE(bulk.IsDropped());
  EXPECT_FALSE(accepted.fired());
  ExpectServing();
}

TEST_F(GrpcStrangerTest, AProofIsGoodOnlyForTheNonceThatWasSent) {
  const Outcome accepted = server_->Connect({7, "dials", "secret"}, [](const std::string&) {});
  const Outcome dialled =
      client_->Connect({8, "listens", "secret", address_}, [](const std::string&) {});
  client_->MailboxFor(8)("an earlier nonce");
  EXPECT_FAILS(dialled.Wait(), "does not expect");
  EXPECT_FALSE(accepted.fired());
}

// This is gRPC's doing, and older releases buffer the message first.
TEST_F(GrpcStrangerTest, AHugeMessageIsRefusedByItsHeader) {
  const RawCall call(address_, "Control");
  ASSERT_TRUE(Eventually([&] { return !server_->accepted().empty(); }));
  call.BeginMessage(1 << 30, 0);
  EXPECT_TRUE(call.IsDropped());
  ExpectServing();
}

TEST_F(GrpcStrangerTest, ACompressedMessageIsNotInflated) {
  const RawCall call(address_, "Control", "deflate");
  ASSERT_TRUE(Eventually([&] { return !server_->accepted().empty(); }));
  // zlib's form of the valid control message "x": a stored block, and its checksum.
  constexpr unsigned char kDeflated[] = {0x78, 1, 1, 6,   0, 0xf9, 0xff, 1,   1,
                                         0,    0, 0, 'x', 0, 0x89, 0,    0x7b};
  call.SendCompressed(std::string(std::begin(kDeflated), std::end(kDeflated)));
  EXPECT_TRUE(call.IsDropped());
  EXPECT_TRUE(server_->control_messages(server_->accepted().at(0)).empty());
  ExpectServing();
}

TEST_F(GrpcStrangerTest, UnfinishedMessagesShareOneBudgetThatSparesAdmittedPeers) {
  ASSERT_OK(client_->Dial(9, address_).Wait());
  const PeerId admitted = server_->accepted().at(0);
  for (int i = 0; i < 5; ++i) server_->transport().bootstrap()->SendControl(admitted, "heartbeat");
  for (int i = 0; i < 32; ++i) {
    client_->transport().bootstrap()->SendControl(9, std::string(kMaxMessageSize, 'x'));
  }
  ASSERT_TRUE(Eventually([&] { return server_->control_messages(admitted).size() == 32; }));

  constexpr size_t kSent = 768 * kKiB;
  const auto room = static_cast<ptrdiff_t>(Strangers::Limits().bytes / kSent);
  std::deque<RawCall> calls;
  for (int i = 0; i < room + 10; ++i) {
    calls.emplace_back(address_, "Control").BeginMessage(kMiB, kSent);
  }
  const auto left = [&] {
    return std::ranges::count_if(calls, [](const RawCall& call) { return !call.IsDropped({}); });
  };
  EXPECT_TRUE(Eventually([&] { return left() <= room; }));
  EXPECT_GT(left(), room / 2);
  EXPECT_OK(server_->failure(admitted));
  ExpectServing();
}

// tools/weft/metrics/acceptance checks the answers, with real clients.
TEST_F(GrpcStrangerTest, AnUnfinishedHealthCheckReachesNoHostAndDelaysNoShutdown) {
  std::unique_ptr<TestHost> host = NewHost();
  const std::string address = host->Listen("127.0.0.1:0").value();
  const RawCall check(address, "/grpc.health.v1.Health/Check");
  check.BeginMessage(kKiB, 0);
  ASSERT_OK(client_->Dial(2, address).Wait());
  EXPECT_EQ(host->accepted().size(), 1);
  host.reset();
  EXPECT_TRUE(check.IsDropped());
}

TEST(GrpcSettingsTest, DrainFdMustBeAnOpenDescriptor) {
  for (const char* value : {"", "x", "1x", "-1", "1000000000", "99999999999"}) {
    EXPECT_FAILS(
        TestHost::Create(*TransportRegistry::Default(), "grpc", {{"drain_fd", value}}).status(),
        "an open descriptor");
  }
}

class StrangersTest : public ::testing::Test {
 protected:
  StrangersTest() {
    EXPECT_TRUE(SocketLoop::Create(&loop_).ok() && TcpSocket::Listen(&address_, &listener_).ok());
  }
  ~StrangersTest() override { loop_->Stop(); }

  // A real connection, under a made-up address.
  Caller Add(const std::string& name) {
    Caller caller(address_.ToString());
    std::string remote;
    std::shared_ptr<TcpSocket> socket;
    EXPECT_TRUE(Eventually([&] { return (socket = listener_->Accept(&remote)) != nullptr; }));
    EXPECT_TRUE(strangers_->Add(name, socket));
    accepted_.push_back(socket);
    return caller;
  }

  HostPort address_ = {"127.0.0.1", 0};
  std::shared_ptr<TcpSocket> listener_;
  std::shared_ptr<SocketLoop> loop_;
  std::optional<Strangers> strangers_;
  std::vector<std::shared_ptr<TcpSocket>> accepted_;
};

TEST_F(StrangersTest, TheMachineWithTheMostLosesItsOldest) {
  strangers_.emplace(*loop_, Strangers::Limits{.count = 3, .patience = std::chrono::hours(1)});
  const Caller callers[] = {Add("a:1"), Add("b:9"), Add("b:2"), Add("c:1")};
  EXPECT_TRUE(callers[1].IsDropped());
  EXPECT_EQ(strangers_->Claim("b:9"), nullptr);
  for (const char* name : {"a:1", "b:2", "c:1"}) EXPECT_NE(strangers_->Claim(name), nullptr);
  EXPECT_EQ(strangers_->Claim("a:1"), nullptr) << "a second call";
}

TEST_F(StrangersTest, OnlyAnUnclaimedConnectionIsRenewed) {
  strangers_.emplace(*loop_, Strangers::Limits{.patience = std::chrono::hours(1)});
  const Caller caller = Add("a:1");
  EXPECT_FALSE(strangers_->Renew("b:1"));
  EXPECT_TRUE(strangers_->Renew("a:1"));
  EXPECT_NE(strangers_->Claim("a:1"), nullptr);
  EXPECT_FALSE(strangers_->Renew("a:1"));
}

TEST_F(StrangersTest, OneThatBeginsNoCallIsDroppedInTime) {
  strangers_.emplace(*loop_, Strangers::Limits{.patience = std::chrono::milliseconds(50)});
  EXPECT_TRUE(Add("a:1").IsDropped());
}

}  // namespace
}  // namespace weft::plugin::rpc
