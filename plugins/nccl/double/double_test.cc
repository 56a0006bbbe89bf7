// Shows that the double punishes the mistakes that NCCL does, so that passing on it means
// something.

#include <gtest/gtest.h>
#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>
#include <utility>
#include <vector>

#include "core/base/testing.h"
#include "plugins/cuda/double/control.h"
#include "plugins/nccl/double/control.h"

namespace weft::nccl_double {
namespace {

using testing::Eventually;

constexpr size_t kSize = 64;

// A rank on the GPU of the same number. One thread can drive several, as none of its calls blocks.
struct Rank {
  ncclResult_t state() const {
    ncclResult_t result = ncclInternalError;
    ncclCommGetAsyncError(handle, &result);
    return result;
  }
  bool idle() const {
    cudaSetDevice(cuda_double::DeviceOf(stream));
    return cudaStreamQuery(stream) == cudaSuccess;
  }
  bool Finishes() const {
    return Eventually([this] { return idle(); });
  }

  void Send(int to, void* data) const { ncclSend(data, kSize, ncclUint8, to, handle, stream); }
  void Recv(int from, void* data) const { ncclRecv(data, kSize, ncclUint8, from, handle, stream); }
  void Broadcast(void* data) const {
    ncclBroadcast(data, data, kSize, ncclUint8, 0, handle, stream);
  }
  // Returns once the group is on the stream.
  void Issue(const std::function<void(const Rank&)>& calls) const {
    ncclGroupStart();
    calls(*this);
    ASSERT_EQ(ncclGroupEnd(), ncclInProgress);
    ASSERT_TRUE(Eventually([this] { return state() == ncclSuccess; }));
  }
  void IssueSend(int to, void* data) const {
    Issue([&](const Rank& self) { self.Send(to, data); });
  }
  void IssueRecv(int from, void* data) const {
    Issue([&](const Rank& self) { self.Recv(from, data); });
  }
  void Abort() {
    if (handle != nullptr) ncclCommAbort(std::exchange(handle, nullptr));
  }

  ncclComm_t handle = nullptr;
  cudaStream_t stream = nullptr;
};

class NcclDouble : public ::testing::Test {
 protected:
  void Start(const std::vector<int>& devices) {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    for (const int device : devices) {
      const int number = ranks_.size();
      Rank& rank = ranks_.emplace_back();
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      cudaSetDevice(device);
      cudaStreamCreateWithFlags(&rank.stream, cudaStreamNonBlocking);
      ncclCommInitRankConfig(&rank.handle, devices.size(), id, number, &config);
    }
    for (const Rank& rank : ranks_) {
      ASSERT_TRUE(Eventually([&] { return rank.state() != ncclInProgress; }));
    }
  }

  void TearDown() override {
    for (Rank& rank : ranks_) rank.Abort();
    for (const Rank& rank : ranks_) {
      ASSERT_TRUE(rank.Finishes()) << "an abort must free the stream";
      cudaStreamDestroy(rank.stream);
    }
    for (const auto& [device, data] : buffers_) {
      cudaSetDevice(device);
      cudaFree(data);
    }
  }

  void* Buffer(int device, int value = 0) {
    void* data = nullptr;
    cudaSetDevice(device);
    cudaMalloc(&data, kSize);
    std::fill_n(cuda_double::Reveal(data, kSize), kSize, static_cast<std::byte>(value));
    buffers_.emplace_back(device, data);
    return data;
  }
  static int ValueOf(void* data) { return static_cast<int>(*cuda_double::Reveal(data, kSize)); }

  // Whether, after a good while, each of these ranks is still busy and knows of no error.
  bool Hang(std::initializer_list<int> ranks) const {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return std::ranges::all_of(ranks, [this](int rank) {
      return !ranks_[rank].idle() && ranks_[rank].state() == ncclSuccess;
    });
  }

  std::vector<Rank> ranks_;
  std::vector<std::pair<int, void*>> buffers_;
};

TEST_F(NcclDouble, ASendBlocksItsStreamUntilItsReceiveIsPosted) {
  Start({0, 1});
  void* destination = Buffer(1);
  ranks_[0].IssueSend(1, Buffer(0, 7));
  EXPECT_TRUE(Hang({0}));
  ranks_[1].IssueRecv(0, destination);
  ASSERT_TRUE(ranks_[0].Finishes() && ranks_[1].Finishes());
  EXPECT_EQ(ValueOf(destination), 7);
}

TEST_F(NcclDouble, AHalfIssuedGroupHangs) {
  Start({0, 1});
  ranks_[0].Issue([&](const Rank& rank) {
    rank.Broadcast(Buffer(0, 1));
    rank.Broadcast(Buffer(0, 2));
  });
  // As if allocating the second destination had thrown, and a destructor had ended the group.
  ranks_[1].Issue([&](const Rank& rank) { rank.Broadcast(Buffer(1)); });
  ASSERT_TRUE(ranks_[1].Finishes());
  EXPECT_TRUE(Hang({0}));
}

TEST_F(NcclDouble, AGroupThatIsLeftOpenHangsOthersButNotItsOtherThreads) {
  Start({0, 1});
  ncclGroupStart();
  ranks_[1].Broadcast(Buffer(1));
  std::thread([&, data = Buffer(0)] {
    ranks_[0].Issue([&](const Rank& rank) { rank.Broadcast(data); });
  }).join();
  EXPECT_TRUE(Hang({0}));
  ncclGroupEnd();
  ASSERT_TRUE(Eventually([&] { return ranks_[1].state() == ncclSuccess; }));
  EXPECT_TRUE(ranks_[0].Finishes());
}

TEST_F(NcclDouble, ReceivingInAnotherOrderSwapsTwoTensors) {
  Start({0, 1});
  void* first = Buffer(1);
  void* second = Buffer(1);
  ranks_[0].IssueSend(1, Buffer(0, 1));
  ranks_[0].IssueSend(1, Buffer(0, 2));
  ranks_[1].IssueRecv(0, second);
  ranks_[1].IssueRecv(0, first);
  ASSERT_TRUE(ranks_[1].Finishes());
  EXPECT_EQ(ValueOf(first), 2);
  EXPECT_EQ(ValueOf(second), 1);
}

TEST_F(NcclDouble, TwoRanksThatBothSendFirstDeadlock) {
  Start({0, 1});
  for (const int rank : {0, 1}) {
    ranks_[rank].IssueSend(1 - rank, Buffer(rank));
    ranks_[rank].IssueRecv(1 - rank, Buffer(rank));
  }
  EXPECT_TRUE(Hang({0, 1}));
}

TEST_F(NcclDouble, TwoRanksThatGroupTheirSendsWithTheirReceivesDoNot) {
  Start({0, 1});
  for (const int rank : {0, 1}) {
    ranks_[rank].Issue([&](const Rank& self) {
      self.Send(1 - rank, Buffer(rank));
      self.Recv(1 - rank, Buffer(rank));
    });
  }
  EXPECT_TRUE(ranks_[0].Finishes() && ranks_[1].Finishes());
}

TEST_F(NcclDouble, RanksThatAgreeOnTheOrderButNotOnTheGroupsDeadlock) {
  // The order is 0>2, 2>1, 0>1.
  Start({0, 1, 2});
  ranks_[0].Issue([&](const Rank& rank) {
    rank.Send(2, Buffer(0));
    rank.Send(1, Buffer(0));
  });
  ranks_[2].IssueRecv(0, Buffer(2));
  ranks_[2].IssueSend(1, Buffer(2));
  ranks_[1].IssueRecv(2, Buffer(1));
  ranks_[1].IssueRecv(0, Buffer(1));
  EXPECT_TRUE(Hang({0, 1, 2}));
}

TEST_F(NcclDouble, AGroupIsNotOnItsStreamWhileInProgress) {
  Start({0, 1});
  ranks_[0].Send(1, Buffer(0));
  EXPECT_EQ(ranks_[0].state(), ncclInProgress);
  EXPECT_TRUE(ranks_[0].idle());
  EXPECT_EQ(ranks_[0].state(), ncclSuccess);
  EXPECT_FALSE(ranks_[0].idle());
}

TEST_F(NcclDouble, AnAbortedSendLooksLikeSuccessToItsReceiver) {
  Start({0, 1});
  void* destination = Buffer(1);
  ranks_[0].IssueSend(1, Buffer(0, 7));
  ranks_[0].Abort();
  ranks_[1].IssueRecv(0, destination);
  ASSERT_TRUE(ranks_[1].Finishes());
  EXPECT_EQ(ranks_[1].state(), ncclSuccess);
  EXPECT_NE(ValueOf(destination), 7);
}

TEST_F(NcclDouble, AKernelOutlivesItsPeer) {
  Start({0, 1});
  ranks_[0].Abort();
  ranks_[1].IssueRecv(0, Buffer(1));
  EXPECT_TRUE(Eventually([&] { return ranks_[1].state() == ncclRemoteError; }));
  EXPECT_FALSE(ranks_[1].idle());
}

TEST_F(NcclDouble, RefusesTwoRanksOnOneGpu) {
  Start({3, 3});
  for (const Rank& rank : ranks_) EXPECT_EQ(rank.state(), ncclInvalidUsage);
}

TEST_F(NcclDouble, DiesOfMisuse) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  Start({0, 1});
  const Rank& rank = ranks_[0];
  void* data = Buffer(0);
  char on_host[kSize];
  EXPECT_DEATH((rank.Send(1, data), rank.Send(1, data)), "while in progress");
  EXPECT_DEATH(rank.Send(1, on_host), "not on the communicator's GPU");
  EXPECT_DEATH(rank.Send(2, data), "out of range");
  EXPECT_DEATH((ncclCommAbort(rank.handle), rank.state()), "was aborted");
  EXPECT_DEATH((ncclGroupStart(), std::thread(ncclGroupEnd).join()), "had not started it");
  EXPECT_DEATH(
      {
        ncclGroupStart();
        rank.Send(1, data);
        std::thread(ncclCommAbort, rank.handle).join();
      },
      "two threads");
  EXPECT_DEATH(
      {
        rank.IssueSend(1, data);
        ranks_[1].Issue([&](const Rank& self) {
          ncclRecv(Buffer(1), kSize / 2, ncclUint8, 0, self.handle, self.stream);
        });
        rank.Finishes();
      },
      "differ in kind or size");
}

}  // namespace
}  // namespace weft::nccl_double
