// Credits and chunks, on a queue pair that is only a record of what was posted to it.

#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <deque>
#include <random>
#include <string>
#include <vector>

#include "plugins/gdr/messenger.h"
#include "plugins/gdr/send_queue.h"

namespace weft::plugin::gdr {
namespace {

// As a card's, its queues refuse work when they are full.
struct FakePair {
  struct Posted {
    ibv_send_wr request;
    ibv_sge piece;
  };

  explicit FakePair(size_t depth) : depth(depth) {
    context.ops.post_send = [](ibv_qp* pair, ibv_send_wr* request, ibv_send_wr**) {
      auto& self = *static_cast<FakePair*>(pair->qp_context);
      if (self.sends.size() == self.depth) return ENOMEM;
      EXPECT_TRUE(request->send_flags & IBV_SEND_SIGNALED);
      self.sends.push_back({*request, request->num_sge == 0 ? ibv_sge() : *request->sg_list});
      return 0;
    };
    context.ops.post_recv = [](ibv_qp* pair, ibv_recv_wr* request, ibv_recv_wr**) {
      auto& self = *static_cast<FakePair*>(pair->qp_context);
      if (self.receives.size() == self.depth) return ENOMEM;
      self.receives.push_back(*request->sg_list);
      return 0;
    };
  }

  const size_t depth;
  ibv_context context = {};
  ibv_qp pair = {.context = &context, .qp_context = this};
  std::deque<Posted> sends;
  std::deque<ibv_sge> receives;
};

void NeverFails(const Status& status) { ADD_FAILURE() << status.message(); }

TEST(SendQueueTest, CutsAReadIntoChunksThatWaitTheirTurn) {
  constexpr uint64_t kChunk = uint64_t{1} << 30;
  constexpr uint64_t kSize = 4 * kChunk + 1;
  FakePair card(2);
  SendQueue queue(7, 2, kChunk, NeverFails);
  std::string finished;
  queue.Read({reinterpret_cast<std::byte*>(1000), kSize, 11}, {5000, kSize, 22},
             [&] { finished += "a"; });
  queue.Read({reinterpret_cast<std::byte*>(1000), kChunk}, {}, [&] { finished += "b"; });
  EXPECT_TRUE(card.sends.empty());
  queue.Open(&card.pair);
  for (uint64_t offset = 0; offset < kSize; offset += kChunk) {
    ASSERT_EQ(card.sends.size(), 2);
    const auto [request, piece] = card.sends.front();
    EXPECT_EQ(request.opcode, IBV_WR_RDMA_READ);
    EXPECT_EQ(request.wr.rdma.remote_addr, 5000 + offset);
    EXPECT_EQ(request.wr.rdma.rkey, 22);
    EXPECT_EQ(piece.addr, 1000 + offset);
    EXPECT_EQ(piece.length, offset < 4 * kChunk ? kChunk : 1);
    EXPECT_EQ(piece.lkey, 11);
    EXPECT_EQ(finished, "");
    card.sends.pop_front();
    queue.OnCompletion();
  }
  EXPECT_EQ(finished, "a");
  ASSERT_EQ(card.sends.size(), 1);
  queue.OnCompletion();
  EXPECT_EQ(finished, "ab");
  EXPECT_TRUE(queue.is_idle());
}

TEST(SendQueueTest, ReportsTheFirstWorkThatIsRefusedAndPostsNoMore) {
  FakePair card(0);
  int failures = 0;
  SendQueue queue(7, 2, 100, [&](const Status&) { ++failures; });
  queue.Open(&card.pair);
  queue.Send({}, 0, {});
  queue.Send({}, 0, {});
  EXPECT_EQ(failures, 1);
}

struct End {
  explicit End(uint32_t depth)
      : card(depth),
        memory(Messenger::MemoryFor(depth)),
        queue(0, depth, Messenger::kFragmentSize, NeverFails),
        messenger(
            queue, 1, depth,
            [this](Messenger::Kind, std::string_view message) { received.emplace_back(message); },
            [this](const Status& status) { failure = status.message(); }) {
    messenger.Start(&card.pair, {memory.data(), memory.size()});
    queue.Open(&card.pair);
  }

  // What the two cards do. False if there was nothing to send.
  bool TransmitTo(End& peer) {
    if (card.sends.empty()) return false;
    const auto [request, piece] = card.sends.front();
    card.sends.pop_front();
    if (peer.card.receives.empty() || peer.card.receives.front().length < piece.length) {
      ADD_FAILURE() << "the receiver was not ready";
      return false;
    }
    if (piece.length > 0) {
      std::memcpy(reinterpret_cast<void*>(peer.card.receives.front().addr),
                  reinterpret_cast<void*>(piece.addr), piece.length);
    }
    peer.card.receives.pop_front();
    peer.Arrive(piece.length, ntohl(request.imm_data));
    queue.OnCompletion();
    return true;
  }

  void Arrive(uint32_t size, uint32_t immediate) {
    ibv_wc& completion =
        arrived.emplace_back(ibv_wc{.byte_len = size, .wc_flags = IBV_WC_WITH_IMM});
    completion.imm_data = htonl(immediate);
  }

  bool Poll() {
    if (arrived.empty()) return false;
    messenger.OnReceive(arrived.front());
    arrived.pop_front();
    return true;
  }

  FakePair card;
  std::vector<std::byte> memory;
  SendQueue queue;
  Messenger messenger;
  std::deque<ibv_wc> arrived;
  std::vector<std::string> sent;
  std::vector<std::string> received;
  std::string failure;
};

TEST(MessengerTest, NeverOverrunsOrStallsWhateverTheOrderOfEvents) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const uint32_t depth = std::array{4, 5, 7, 300}[seed % 4];
    End ends[] = {End(depth), End(depth)};
    // With a third of the seeds one end is silent, and with another third it is slow as well.
    for (int event = 0; event < 1500; ++event) {
      const int side = random() % 2;
      End& end = ends[side];
      if (const int what = random() % 8; what < 4) {
        end.TransmitTo(ends[1 - side]);
      } else if (what < 7) {
        if (side == 0 || seed % 3 != 2 || event > 1000) end.Poll();
      } else if (side == 0 || seed % 3 == 0) {
        const size_t sizes[] = {0, Messenger::kFragmentSize, random() % 3000, kMaxMessageSize};
        std::string message(sizes[random() % 31 / 10], static_cast<char>(event));
        if (!message.empty()) message[random() % message.size()] ^= 1;
        end.sent.push_back(message);
        end.messenger.Send(Messenger::Kind::kHost, message);
      }
    }
    while (ends[0].TransmitTo(ends[1]) || ends[1].TransmitTo(ends[0]) || ends[0].Poll() ||
           ends[1].Poll()) {
    }
    for (const int side : {0, 1}) {
      EXPECT_EQ(ends[side].failure, "");
      ASSERT_TRUE(ends[side].received == ends[1 - side].sent);
    }
  }
}

TEST(MessengerTest, BoundsTheRefusalsThatWaitButNotThoseThatLeave) {
  End sender(300);
  End asker(300);
  for (int i = 0; i < 70'000; ++i) {
    sender.messenger.Refuse("no");
    while (sender.TransmitTo(asker) || asker.TransmitTo(sender) || sender.Poll() || asker.Poll()) {
    }
  }
  EXPECT_EQ(sender.failure, "");
  for (int i = 0; i < 70'000; ++i) sender.messenger.Refuse("no");
  EXPECT_NE(sender.failure.find("keeps requesting"), std::string::npos);
}

TEST(MessengerTest, RefusesWhatNoTwinWouldSend) {
  const auto failure_after = [](int count, uint32_t size, uint32_t immediate) {
    End end(1024);
    for (int i = 0; i < count; ++i) {
      end.card.receives.pop_front();
      end.Arrive(size, immediate);
      end.Poll();
    }
    return end.failure;
  };
  EXPECT_EQ(failure_after(51, Messenger::kFragmentSize, 1), "");
  EXPECT_NE(failure_after(52, Messenger::kFragmentSize, 1), "") << "an endless message";
  EXPECT_NE(failure_after(1, Messenger::kFragmentSize + 1, 1), "") << "a long fragment";
  EXPECT_NE(failure_after(1, 0, 3), "") << "an unknown kind";
  EXPECT_NE(failure_after(1, 0, 1 << 8), "") << "a credit that was never spent";
}

}  // namespace
}  // namespace weft::plugin::gdr
