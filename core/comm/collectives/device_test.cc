// Collectives of tensors on simulated GPUs, with and without a DeviceTeam.

#include <gtest/gtest.h>

#include <cstring>

#include "core/base/units.h"
#include "core/comm/collectives/test_ranks.h"
#include "core/comm/device_team.h"
#include "core/tensor/device_copy.h"
#include "core/tensor/simulated_device.h"

namespace weft::comm {
namespace {

using enum CollectiveKind;

constexpr int kRanks = 3;

// Notes its calls, and moves nothing. It does not support products.
class FakeTeam final : public DeviceTeam {
 public:
  const std::vector<int>& ranks() const override { return ranks_; }
  bool Supports(const Call& call) const override {
    return call.reduction != plugin::Collective::Reduction::kProduct;
  }
  void Run(Call call, absl::AnyInvocable<void(absl::Status)> done) override {
    calls.push_back(std::move(call));
    done(outcome);
  }

  std::vector<Call> calls;
  absl::Status outcome;

 private:
  const std::vector<int> ranks_ = {0, 1, 2};
};

class DeviceTest : public ::testing::Test {
 protected:
  DeviceTest() {
    for (int rank = 0; rank < kRanks; ++rank) {
      // The last has no pinned memory to give.
      ranks_.group(rank).gpu = gpus_[rank] = SimulatedDevice::Create(
          {.index = rank, .memory_bytes = 64 * kMiB, .staging_bytes = rank == 2 ? 1 : 16 * kMiB});
    }
  }

  void FormTeam() {
    for (int rank = 0; rank < kRanks; ++rank) {
      ranks_.group(rank).team = teams_[rank] = std::make_shared<FakeTeam>();
    }
  }

  // A kernel writes it late, so whatever does not wait for the compute stream reads rubbish.
  Tensor Upload(int rank, const Tensor& tensor) {
    SimulatedDevice& gpu = *gpus_[rank];
    Tensor copy = Tensor::Allocate(tensor.dtype(), tensor.shape(), gpu).value();
    if (copy.size() == 0) return copy;
    gpu.Launch([to = gpu.Reveal(copy.data(), copy.byte_size()), tensor] {
      std::memcpy(to, tensor.data(), tensor.byte_size());
    });
    return copy;
  }

  Calls OnGpus(Calls calls) {
    for (size_t i = 0; i < calls.size(); ++i) {
      calls[i].input = Upload(calls[i].ranks[i], calls[i].input);
    }
    return calls;
  }

  static Results Download(Results results) {
    for (absl::StatusOr<Tensor>& result : results) {
      if (!result.ok()) continue;
      Promise<Tensor> promise;
      const Future<Tensor> future = promise.future();
      CopyToHost(*result, SystemAllocator(), std::move(promise));
      result = Get(future);
    }
    return results;
  }

  void ExpectTheTeamWasNotUsed() const {
    for (const auto& team : teams_) EXPECT_TRUE(team->calls.empty());
  }

  std::shared_ptr<SimulatedDevice> gpus_[kRanks];
  std::shared_ptr<FakeTeam> teams_[kRanks];
  TestRanks ranks_{kRanks, "inproc"};
};

TEST_F(DeviceTest, WithNoTeamEveryKindIsStagedThroughTheHost) {
  for (const CollectiveKind kind : kKindsWithTensors) {
    for (const int64_t columns : {0, 5, 400'000}) {
      for (const bool in_place : {false, true}) {
        if (in_place && (kind == kAllGather || kind == kReduceScatter)) continue;
        SCOPED_TRACE(absl::StrCat("kind ", kind, ", ", columns, " columns, ", in_place));
        const Calls on_host = ranks_.Make(kind, {kRanks, columns});
        Calls calls = OnGpus(on_host);
        for (CollectiveCall& call : calls) call.output = in_place ? call.input : Tensor();
        const Results results = ranks_.Run(calls);
        ASSERT_TRUE(HaveBits(Download(results), Reference(on_host)));
        for (int rank = 0; rank < kRanks; ++rank) {
          EXPECT_EQ(results[rank]->device(), gpus_[rank].get());
        }
      }
    }
  }
}

TEST_F(DeviceTest, ATeamGetsEveryKindWithOnlyTheTensorsThatItNeeds) {
  FormTeam();
  using Kind = plugin::Collective::Kind;
  for (const auto& [kind, native] : {std::pair{kBroadcast, Kind::kBroadcast},
                                     {kAllReduce, Kind::kAllReduce},
                                     {kReduce, Kind::kReduce},
                                     {kAllGather, Kind::kAllGather},
                                     {kReduceScatter, Kind::kReduceScatter},
                                     {kAllToAll, Kind::kAllToAll}}) {
    Calls calls = OnGpus(ranks_.Make(kind, {6, 1000}));
    for (CollectiveCall& call : calls) {
      call.index = 4;
      call.reduction = Reduction::kMax;
    }
    const Results results = ranks_.Run(calls);
    for (int rank = 0; rank < kRanks; ++rank) {
      ASSERT_OK(results[rank]);
      ASSERT_EQ(teams_[rank]->calls.size(), 1);
      const DeviceTeam::Call call = std::exchange(teams_[rank]->calls, {})[0];
      EXPECT_EQ(call.kind, native);
      EXPECT_EQ(call.step, calls[0].step);
      EXPECT_EQ(call.index, 4);
      EXPECT_EQ(call.input.data(),
                kind == kBroadcast && rank != 2 ? nullptr : calls[rank].input.data());
      EXPECT_EQ(call.output.data(), kind == kReduce && rank != 2 ? nullptr : results[rank]->data());
      if (kind == kReduce) {
        EXPECT_EQ(call.root, 2);
        EXPECT_EQ(call.reduction, plugin::Collective::Reduction::kMax);
      }
      EXPECT_EQ(gpus_[rank]->counts().copies, 0);
    }
  }
  teams_[1]->outcome = absl::InternalError("the team broke");
  EXPECT_FAILS(ranks_.Run(OnGpus(ranks_.Make(kAllReduce, {5})))[1], "the team broke");
}

TEST_F(DeviceTest, WhatTheTeamCannotRunIsStaged) {
  FormTeam();
  Calls products = ranks_.Make(kAllReduce, {5});
  for (CollectiveCall& call : products) call.reduction = Reduction::kProduct;
  for (const Calls& calls :
       {products, ranks_.Make(kReduceScatter, {4, 3}), ranks_.Make(kAllGather, {0}),
        ranks_.Make(kAllReduce, {5}, DType::kFloat32, {0, 2}),
        ranks_.Make(kAllGather, {5}, DType::kFloat32, {2, 1, 0})}) {
    EXPECT_TRUE(HaveBits(Download(ranks_.Run(OnGpus(calls))), Reference(calls)));
  }
  ExpectTheTeamWasNotUsed();
}

TEST_F(DeviceTest, OneTensorOnTheHostTakesEveryRankThroughTheHost) {
  FormTeam();
  for (const int64_t size : {5, 900'000}) {
    for (const bool is_input : {false, true}) {
      const Calls on_host = ranks_.Make(kAllReduce, {size});
      const std::vector<Tensor> expected = Reference(on_host);
      Calls calls = OnGpus(on_host);
      calls[1].output = calls[1].input;
      (is_input ? calls[1].input : calls[1].output) = on_host[1].input.Clone().value();
      const Results results = ranks_.Run(calls);
      ASSERT_TRUE(HaveBits(Download(results), expected));
      EXPECT_EQ(results[1]->data(), calls[1].output.data());
    }
  }
  ExpectTheTeamWasNotUsed();
}

TEST_F(DeviceTest, NoRankEntersTheTeamUnlessAllAgreeAndAreReady) {
  FormTeam();
  const auto expect_all_fail = [&](const Calls& calls,
                                   std::initializer_list<std::string_view> words) {
    for (const auto& result : ranks_.Run(calls)) EXPECT_TRUE(testing::FailsWith(result, words));
  };
  Calls calls = OnGpus(ranks_.Make(kBroadcast, {5}));
  calls[1].root = 1;
  expect_all_fail(calls, {"root 1", "root 2"});

  calls = OnGpus(ranks_.Make(kBroadcast, {5}));
  calls[0].input = calls[1].input;
  expect_all_fail(calls, {"rank 0", "simulated:1", "not its group's device"});

  calls = OnGpus(ranks_.Make(kBroadcast, {kMiB}));
  ASSERT_OK_AND_ASSIGN(const StorageRef hog,
                       gpus_[1]->Allocate(gpus_[1]->usage()->free_bytes - kMiB));
  expect_all_fail(calls, {"rank 1 cannot take part", "simulated:1 needs"});

  calls = OnGpus(ranks_.Make(kAllReduce, {5}));
  gpus_[2]->Fail(absl::InternalError("an illegal address"));
  expect_all_fail(calls, {"rank 2 cannot take part", "an illegal address"});

  ExpectTheTeamWasNotUsed();
  EXPECT_TRUE(ranks_.StillWork());
}

}  // namespace
}  // namespace weft::comm
