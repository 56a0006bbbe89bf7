// Processes of our own user that call the socket, and did not come through a host's front door.

#include <gtest/gtest.h>
#include <poll.h>

#include <deque>

#include "plugins/shm/connector.h"
#include "plugins/shm/test_host.h"
#include "plugins/support/proof.h"

namespace weft::plugin::shm {
namespace {

constexpr PeerId kPeer = 1;

Socket Call(const Address& address, std::string_view words = "") {
  Socket socket;
  EXPECT_TRUE(Socket::Dial(address.socket_name(), &socket).ok());
  EXPECT_TRUE(words.empty() || socket.Send(words).ok());
  return socket;
}

Socket::Arrival Answer(const Socket& socket) {
  Socket::Packet packet;
  return socket.Receive(&packet);
}

std::string HelloWith(std::string_view proof) {
  return std::string(BytesOf(Hello{kProtocolVersion, kMiB})) + std::string(proof);
}

TEST(ShmStrangerTest, GetsNothingAndKeepsNoPeerOut) {
  TestHost a;
  TestHost b;
  // The twin with the higher name is the one that is called.
  const bool a_is_called =
      Address::Parse(a->endpoint())->name > Address::Parse(b->endpoint())->name;
  TestHost& called = a_is_called ? a : b;
  TestHost& twin = a_is_called ? b : a;
  const Address address = *Address::Parse(called->endpoint());
  const Result accepted = called.Connect(kPeer, twin->endpoint());

  const Socket wrong = Call(address, HelloWith(Prove("guess", {"shm"})));
  const std::string malformed[] = {"x", HelloWith(""), HelloWith("secret"),
                                   std::string(999, '\xff')};
  for (const std::string& words : malformed) {
    const Socket stranger = Call(address, words);
    called.Poll();
    EXPECT_EQ(Answer(stranger), Socket::Arrival::kHangUp);
  }
  std::deque<Socket> silent;
  for (int i = 0; i < 150; ++i) {
    silent.push_back(Call(address));
    called.Poll();
  }
  EXPECT_EQ(Answer(silent.front()), Socket::Arrival::kHangUp);
  EXPECT_FALSE(accepted.ready());

  const Result dialled = twin.Connect(kPeer, called->endpoint());
  ASSERT_TRUE(RunUntil({&a, &b}, [&] { return accepted.ready() && dialled.ready(); }));
  EXPECT_EQ(accepted.text() + " " + dialled.text(), "ok ok");
  EXPECT_EQ(Answer(wrong), Socket::Arrival::kNothing);
  EXPECT_EQ(Answer(silent.back()), Socket::Arrival::kNothing);
}

TEST(ShmStrangerTest, IsDroppedInTimeThoughNothingElseHappens) {
  Poller poller;
  ASSERT_TRUE(poller.Open().ok());
  Connector connector(poller, kMiB, std::chrono::milliseconds(50));
  ASSERT_TRUE(connector.Listen().ok());
  const Socket strangers[] = {Call(connector.address()),
                              Call(connector.address(), HelloWith(std::string(kProofSize, 'x')))};
  pollfd woken = {poller.descriptor(), POLLIN};
  for (const Socket& stranger : strangers) {
    while (Answer(stranger) == Socket::Arrival::kNothing) {
      ASSERT_EQ(poll(&woken, 1, 60'000), 1);
      uint64_t tags[8];
      poller.Ready(tags);
      EXPECT_TRUE(connector.Advance().empty());
    }
  }
  EXPECT_EQ(poll(&woken, 1, 0), 0);
}

TEST(ShmStrangerTest, LearnsNoSecretByAnswering) {
  Address squatter;
  ASSERT_TRUE(Address::ForThisProcess(&squatter).ok());
  squatter.name |= UINT64_MAX << 32;  // High enough to be the one that is called.
  Socket listener;
  ASSERT_TRUE(Socket::Listen(squatter.socket_name(), &listener).ok());
  TestHost host;
  const Result connected = host.Connect(kPeer, squatter.ToEndpoint(), "the pair's secret");
  Socket call;
  Socket::Packet hello;
  ASSERT_TRUE(listener.Accept(&call).ok());
  ASSERT_EQ(call.Receive(&hello), Socket::Arrival::kPacket);
  EXPECT_EQ(hello.bytes.find("secret"), std::string::npos);
  ASSERT_TRUE(call.Send(hello.bytes, hello.file.get()).ok());
  ASSERT_TRUE(RunUntil({&host}, [&] { return connected.ready(); }));
  EXPECT_TRUE(Mentions(connected.text(), "lacks the pair's secret"));
}

}  // namespace
}  // namespace weft::plugin::shm
