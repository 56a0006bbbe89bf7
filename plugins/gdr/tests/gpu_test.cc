// The memory of simulated GPUs. It faults if the host touches it, and Soft-RoCE cannot register it
// without the shim.

#include <gmock/gmock.h>

#include <chrono>
#include <future>
#include <optional>

#include "core/base/testing.h"
#include "core/tensor/simulated_device.h"
#include "core/transport/device_table.h"
#include "plugins/gdr/span.h"
#include "plugins/gdr/tests/node.h"

namespace weft::plugin::gdr {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr uint64_t kSize = 700 * kKiB + 3;  // More than one staging buffer.

// What the card and the GPU's driver can do.
enum class Support { kBoth, kPeerMemory, kPeerMemoryAndNoExport, kNeither };

// A tensor on a GPU, as it is lent to a transport.
struct OnGpu {
  OnGpu(const std::shared_ptr<SimulatedDevice>& gpu, uint64_t size)
      : tensor(*Tensor::Allocate(DType::kUint8, {static_cast<int64_t>(size)}, *gpu)),
        revealed{gpu->Reveal(tensor.data(), size), size} {}

  // It is ready after the kernels that have been launched so far.
  TensorView Lend() {
    lent = *LentView::Of(tensor);
    return lent.view;
  }

  Tensor tensor;
  TensorView revealed;
  LentView lent;
};

class GpuTest : public ::testing::TestWithParam<Support> {
 protected:
  void SetUp() override { Start(ShimSettings()); }
  ~GpuTest() override {
    a_.reset();
    b_.reset();
    EXPECT_EQ(shim_.live_gpu_registrations, 0);
    shim_.peer_memory = nullptr;
  }

  void Start(const Node::Values& settings) {
    shim_.has_dma_buf =
        GetParam() == Support::kBoth || GetParam() == Support::kPeerMemoryAndNoExport;
    if (is_direct()) {
      shim_.peer_memory = [this](void* address, size_t size) -> void* {
        for (const auto& gpu : {gpu_a_, gpu_b_}) {
          if (gpu->FindArena(address)) return gpu->Reveal(address, size);
        }
        return nullptr;
      };
    }
    a_.emplace(settings, gpu_a_);
    b_.emplace(settings, gpu_b_);
    ASSERT_OK(Connect(*a_, *b_));
  }

  static bool is_direct() { return GetParam() != Support::kNeither; }
  static std::shared_ptr<SimulatedDevice> NewGpu(int index) {
    return SimulatedDevice::Create(
        {.index = index, .has_dma_buf = GetParam() != Support::kPeerMemoryAndNoExport});
  }

  VerbsShim& shim_ = FreshShim();
  const std::shared_ptr<SimulatedDevice> gpu_a_ = NewGpu(0);
  const std::shared_ptr<SimulatedDevice> gpu_b_ = NewGpu(1);
  std::optional<Node> a_;
  std::optional<Node> b_;
};

TEST_P(GpuTest, TakesTheBestWayBetweenGpusAndRegistersAnArenaOnce) {
  OnGpu source(gpu_a_, kSize), destination(gpu_b_, kSize);
  for (int round = 1; round <= 2; ++round) {
    Fill(source.revealed, round);
    ASSERT_OK(Move(*a_, source.Lend(), *b_, destination.Lend()));
    EXPECT_TRUE(Holds(destination.revealed, round));
    EXPECT_EQ(gpu_b_->counts().flushes, is_direct() ? round : 0);
  }
  const bool by_dma_buf = GetParam() == Support::kBoth;
  EXPECT_EQ(shim_.dma_buf_attempts, GetParam() == Support::kPeerMemoryAndNoExport ? 0 : 2);
  EXPECT_EQ(shim_.dma_buf_registrations, by_dma_buf ? 2 : 0);
  EXPECT_EQ(shim_.peer_memory_registrations, is_direct() && !by_dma_buf ? 2 : 0);
  EXPECT_EQ(gpu_a_->counts().copies == 0, is_direct());
  EXPECT_EQ(gpu_b_->counts().copies == 0, is_direct());
  if (is_direct()) {
    EXPECT_EQ(a_->warnings(), "");
  } else {
    EXPECT_THAT(a_->warnings(), AllOf(HasSubstr("dma-buf: "), HasSubstr("nvidia-peermem: ")));
  }
}

INSTANTIATE_TEST_SUITE_P(Ways, GpuTest,
                         ::testing::Values(Support::kBoth, Support::kPeerMemory,
                                           Support::kPeerMemoryAndNoExport, Support::kNeither));

class GpuPathTest : public GpuTest {};

TEST_P(GpuPathTest, MovesBetweenAGpuAndEitherKindOfHostMemory) {
  OnGpu there(gpu_a_, kSize);
  Fill(there.revealed, 1);
  for (const TensorView& host : {b_->InArena(kSize), b_->OnHeap(kSize)}) {
    ASSERT_OK(Move(*a_, there.Lend(), *b_, host));
    EXPECT_TRUE(Holds(host, 1));
    Fill(there.revealed, 2);
    ASSERT_OK(Move(*b_, host, *a_, there.Lend()));
    EXPECT_TRUE(Holds(there.revealed, 1));
  }
}

TEST_P(GpuPathTest, WaitsForTheSourcesProducerAndTheDestinationsLastUser) {
  constexpr std::chrono::milliseconds kSettle(500);
  OnGpu source(gpu_a_, 64 * kKiB), destination(gpu_b_, 64 * kKiB);
  ASSERT_OK(Move(*a_, source.Lend(), *b_, destination.Lend()));
  for (OnGpu* late : {&source, &destination}) {
    const int seed = late == &source ? 1 : 2;
    Fill(source.revealed, late == &source ? 0 : seed);
    std::promise<void> start;
    (late == &source ? gpu_a_ : gpu_b_)->Launch([&, late, seed, started = start.get_future()] {
      started.wait();
      Fill(late->revealed, late == &source ? seed : 0);
    });
    auto moved = std::async(std::launch::async, Move, std::ref(*a_), source.Lend(), std::ref(*b_),
                            destination.Lend());
    EXPECT_EQ(moved.wait_for(kSettle), std::future_status::timeout);
    start.set_value();
    ASSERT_OK(moved.get());
    EXPECT_TRUE(Holds(destination.revealed, seed));
  }
}

TEST_P(GpuPathTest, HoldsUpNoOtherTensorWhileAGpuIsBusy) {
  a_.reset();
  b_.reset();
  Node::Values settings = ShimSettings();
  settings["staging_bytes"] = "131072";
  ASSERT_NO_FATAL_FAILURE(Start(settings));
  OnGpu tensor(gpu_a_, 128 * kKiB);
  const TensorView host = b_->OnHeap(128 * kKiB);
  for (const bool sends : {true, false}) {
    SCOPED_TRACE(sends);
    Node& from = sends ? *a_ : *b_;
    Node& to = sends ? *b_ : *a_;
    std::promise<void> start;
    gpu_a_->Launch([started = start.get_future()] { started.wait(); });
    const TensorView busy = tensor.Lend();
    auto late = std::async(std::launch::async, Move, std::ref(from), sends ? busy : host,
                           std::ref(to), sends ? host : busy);
    EXPECT_EQ(late.wait_for(std::chrono::seconds(1)), std::future_status::timeout);
    auto other = std::async(std::launch::async, Move, std::ref(from), from.OnHeap(kKiB),
                            std::ref(to), to.OnHeap(kKiB));
    EXPECT_EQ(other.wait_for(std::chrono::seconds(15)), std::future_status::ready);
    start.set_value();
    EXPECT_OK(other.get());
    EXPECT_OK(late.get());
  }
}

TEST_P(GpuPathTest, ForgetsAnArenaThatIsDestroyedAndSendsTheBytesOfTheNext) {
  const TensorView destination = b_->OnHeap(64 * kKiB);
  for (int round = 1; round <= 3; ++round) {
    {
      OnGpu source(gpu_a_, destination.size);
      Fill(source.revealed, round);
      ASSERT_OK(Move(*a_, source.Lend(), *b_, destination));
      EXPECT_TRUE(Holds(destination, round));
      EXPECT_EQ(shim_.live_gpu_registrations, is_direct() ? 1 : 0);
    }
    gpu_a_->Trim();
    EXPECT_EQ(shim_.live_gpu_registrations, 0);
  }
  EXPECT_EQ(shim_.dma_buf_attempts, 3);
}

TEST_P(GpuPathTest, FailsATransferWithABrokenGpuAndNoOther) {
  OnGpu tensor(gpu_a_, kSize);
  const TensorView view = tensor.Lend();
  gpu_a_->Fail(absl::InternalError("an illegal address"));
  EXPECT_FAILS(Move(*a_, view, *b_, b_->OnHeap(kSize)), "an illegal address");
  EXPECT_FAILS(Move(*b_, b_->OnHeap(kSize), *a_, view), "an illegal address");
  EXPECT_OK(Move(*a_, a_->OnHeap(kSize), *b_, b_->OnHeap(kSize)));
}

TEST_P(GpuPathTest, StagesWhenToldTo) {
  a_.reset();
  b_.reset();
  Node::Values settings = ShimSettings();
  settings["gpu_direct"] = "0";
  ASSERT_NO_FATAL_FAILURE(Start(settings));
  OnGpu source(gpu_a_, kSize), destination(gpu_b_, kSize);
  Fill(source.revealed, 1);
  ASSERT_OK(Move(*a_, source.Lend(), *b_, destination.Lend()));
  EXPECT_TRUE(Holds(destination.revealed, 1));
  EXPECT_EQ(shim_.dma_buf_attempts, 0);
  EXPECT_EQ(a_->warnings(), "");
}

INSTANTIATE_TEST_SUITE_P(DirectAndStaged, GpuPathTest,
                         ::testing::Values(Support::kBoth, Support::kNeither));

}  // namespace
}  // namespace weft::plugin::gdr
