// The device, on the double.

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <future>
#include <map>
#include <random>
#include <thread>
#include <vector>

#include "core/base/file.h"
#include "core/base/testing.h"
#include "plugins/cuda/device/cuda_device.h"
#include "plugins/cuda/device/teardown.h"
#include "plugins/cuda/double/control.h"

namespace weft::cuda {
namespace {

using enum Device::Direction;
using cuda_double::GetCounts;
using cuda_double::Reveal;
using testing::Eventually;

constexpr int kGpu = 3;
constexpr uint64_t kCapacity = 64 * kMiB;

// What a `done` was told.
class Outcome {
 public:
  Device::Done callback() {
    return [promise = promise_](absl::Status status) { promise->set_value(std::move(status)); };
  }
  bool is_ready() const {
    return future_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  absl::Status Await() const {
    return Eventually([&] { return is_ready(); }) ? future_.get()
                                                  : absl::DeadlineExceededError("no callback");
  }

 private:
  std::shared_ptr<std::promise<absl::Status>> promise_ =
      std::make_shared<std::promise<absl::Status>>();
  std::shared_future<absl::Status> future_ = promise_->get_future();
};

class CudaDeviceTest : public ::testing::Test {
 protected:
  void SetUp() override {
    cuda_double::SetMemory(kGpu, kCapacity);
    ASSERT_OK_AND_ASSIGN(device_, CudaDevice::Open(kGpu, /*memory_limit=*/0));
  }

  // So each test also shows that closing gives everything back.
  void TearDown() override {
    Unblock();
    device_ = nullptr;
    EXPECT_TRUE(Eventually([] {
      const cuda_double::Counts left = GetCounts(kGpu);
      return left.allocated_bytes + left.pinned_bytes + left.streams + left.events == 0;
    }));
    AwaitTeardowns();
    cuda_double::SetStickyError(kGpu, cudaSuccess);
  }

  // Queues a kernel that does not start until Unblock.
  void Block(std::function<void()> kernel = [] {}) {
    cuda_double::Enqueue(device_->compute().stream().handle(),
                         [open = gate_.emplace().get_future().share(), kernel] {
                           open.wait();
                           kernel();
                         });
  }
  void Unblock() { gate_.reset(); }

  std::shared_ptr<CudaDevice> device_;
  std::optional<std::promise<void>> gate_;
};

TEST_F(CudaDeviceTest, DescribesItself) {
  EXPECT_EQ(device_->info().name, "cuda:3");
  EXPECT_EQ(device_->info().pci_address, "ffff:a3:00.0");
  EXPECT_EQ(device_->info().numa_node, -1);
  EXPECT_FAILS(CudaDevice::Open(8, 0), "no cuda:8", "cuda:7");
}

TEST_F(CudaDeviceTest, LoadsEveryKernelAsItOpens) {
  const uint64_t before = GetCounts(kGpu).launches;
  ASSERT_OK(CudaDevice::Open(kGpu, 0));
  EXPECT_EQ(GetCounts(kGpu).launches - before, std::size(kKernelNames));
}

TEST_F(CudaDeviceTest, LeavesTheCallersGpuAsItWas) {
  const RuntimeApi& api = **RuntimeApi::Get();
  for (const int chosen : {0, 5}) {
    std::thread([&] {
      ASSERT_EQ(api.cudaSetDevice(chosen), cudaSuccess);
      ASSERT_OK(device_->Record());
      int current = -1;
      api.cudaGetDevice(&current);
      EXPECT_EQ(current, chosen);
    }).join();
  }
  // One that has not chosen must not be put on GPU 0.
  std::thread([&] {
    ASSERT_OK(device_->Record());
    int current = -1;
    api.cudaGetDevice(&current);
    EXPECT_EQ(current, kGpu);
  }).join();
}

TEST_F(CudaDeviceTest, ReusesMemoryWithoutTheDriverWhileTheGpuIsBusy) {
  ASSERT_OK(device_->Allocate(kMiB));
  const cuda_double::Counts before = GetCounts(kGpu);
  Block();
  for (int i = 0; i < 100; ++i) ASSERT_OK(device_->Allocate(kMiB + i));
  EXPECT_EQ(GetCounts(kGpu).allocations, before.allocations);
  EXPECT_EQ(GetCounts(kGpu).frees, before.frees);
}

TEST_F(CudaDeviceTest, BlocksNeverOverlapAndAllMergeAgain) {
  std::mt19937 random(1);
  std::map<std::byte*, StorageRef> blocks;
  for (int i = 0; i < 3000; ++i) {
    if (blocks.size() >= 40) blocks.erase(std::next(blocks.begin(), random() % blocks.size()));
    const size_t size = random() % (size_t{1} << (random() % 22));
    ASSERT_OK_AND_ASSIGN(const StorageRef block, device_->Allocate(size));
    ASSERT_EQ(block->device(), device_.get());
    ASSERT_EQ(reinterpret_cast<uintptr_t>(block->data()) % ArenaPool::kAlignment, 0);
    Reveal(block->data(), size);
    const auto [entry, is_new] = blocks.emplace(block->data(), block);
    ASSERT_TRUE(is_new);
    if (const auto next = std::next(entry); next != blocks.end()) {
      ASSERT_LE(block->data() + size, next->first);
    }
    if (entry != blocks.begin()) {
      ASSERT_LE(std::prev(entry)->first + std::prev(entry)->second->size(), block->data());
    }
  }
  blocks.clear();
  device_->Trim();
  EXPECT_EQ(GetCounts(kGpu).allocated_bytes, 0);
}

TEST(ArenaPoolTest, NeighbouringArenasStayApart) {
  std::vector<std::byte> memory(3 * ArenaPool::kGranule);
  size_t used = 0;
  int released = 0;
  ArenaPool pool({.obtain = [&](size_t size) { return &memory[std::exchange(used, used + size)]; },
                  .release = [&](const Device::Arena&) { ++released; }});
  for (const bool first_goes_first : {false, true}) {
    std::byte* blocks[] = {*pool.Take(ArenaPool::kGranule), *pool.Take(ArenaPool::kGranule)};
    pool.Give(blocks[!first_goes_first], ArenaPool::kGranule);
    pool.Give(blocks[first_goes_first], ArenaPool::kGranule);
    EXPECT_EQ(pool.TakeCached(ArenaPool::kGranule + 1), nullptr);
  }
  pool.Trim();
  EXPECT_EQ(released, 2);
}

TEST_F(CudaDeviceTest, AFullGpuIsAnErrorThatPasses) {
  ASSERT_OK_AND_ASSIGN(StorageRef most, device_->Allocate(60 * kMiB));
  const absl::Status status = device_->Allocate(10 * kMiB).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_FAILS(status, "cuda:3", "needs 10", "has 4");
  EXPECT_FAILS(device_->Allocate(SIZE_MAX), "out of memory");
  EXPECT_OK(device_->Allocate(4 * kMiB));

  // No cached arena is large enough, so they must be given back first.
  most = {};
  EXPECT_EQ(device_->usage()->free_bytes, kCapacity);
  EXPECT_OK(device_->Allocate(kCapacity));
}

TEST_F(CudaDeviceTest, KeepsToItsMemoryLimit) {
  ASSERT_OK_AND_ASSIGN(const auto limited, CudaDevice::Open(kGpu, 3 * kMiB));
  ASSERT_OK_AND_ASSIGN(const StorageRef block, limited->Allocate(2 * kMiB));
  EXPECT_EQ(limited->usage()->free_bytes, kMiB);
  EXPECT_OK(limited->Allocate(kMiB));
  EXPECT_FAILS(limited->Allocate(kMiB + 1), "memory limit of 3");
}

TEST_F(CudaDeviceTest, CopiesWaitForTheirEventButNotInTheCall) {
  for (const size_t size : {size_t{0}, size_t{100}, size_t{4 * kMiB}}) {
    ASSERT_OK_AND_ASSIGN(const StorageRef source, device_->Allocate(size));
    ASSERT_OK_AND_ASSIGN(const StorageRef pinned, device_->staging().Allocate(size));
    std::vector<std::byte> pageable(size);
    Block([&] { std::memset(Reveal(source->data(), size), 7, size); });
    ASSERT_OK_AND_ASSIGN(const auto event, device_->Record());
    Outcome outcomes[3];
    device_->WhenReached(*event, outcomes[0].callback());
    device_->Copy(pinned->data(), source->data(), size, kToHost, &*event, outcomes[1].callback());
    device_->Copy(pageable.data(), source->data(), size, kToHost, &*event, outcomes[2].callback());

    // A large copy that waits for nothing overtakes them.
    ASSERT_OK_AND_ASSIGN(const StorageRef other, device_->Allocate(kMiB));
    const std::vector<std::byte> zeros(kMiB);
    Outcome overtaker;
    device_->Copy(other->data(), zeros.data(), kMiB, kToDevice, nullptr, overtaker.callback());
    EXPECT_OK(overtaker.Await());
    for (const Outcome& outcome : outcomes) EXPECT_FALSE(outcome.is_ready());

    Unblock();
    for (const Outcome& outcome : outcomes) ASSERT_OK(outcome.Await());
    EXPECT_EQ(std::count(pinned->data(), pinned->data() + size, std::byte{7}), size);
    EXPECT_EQ(std::ranges::count(pageable, std::byte{7}), size);
  }
}

TEST_F(CudaDeviceTest, StagingIsBoundedAndCopiesGoOnWithoutIt) {
  std::vector<StorageRef> all;
  for (size_t size = 64 * kMiB; size >= 1; size /= 2) {
    while (true) {
      absl::StatusOr<StorageRef> block = device_->staging().Allocate(size);
      if (!block.ok()) break;
      all.push_back(*std::move(block));
    }
  }
  EXPECT_FAILS(device_->staging().Allocate(1), "cuda:3", "staging pool");
  EXPECT_EQ(GetCounts(kGpu).pinned_bytes, CudaDevice::kStagingBytes);

  ASSERT_OK_AND_ASSIGN(const StorageRef target, device_->Allocate(4));
  Outcome outcome;
  device_->Copy(target->data(), "abc", 4, kToDevice, nullptr, outcome.callback());
  ASSERT_OK(outcome.Await());
  EXPECT_STREQ(reinterpret_cast<char*>(Reveal(target->data(), 4)), "abc");
}

TEST_F(CudaDeviceTest, ThreadsCopyAtOnce) {
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([this, seed] {
      std::mt19937 random(seed);
      for (int i = 0; i < 10; ++i) {
        const size_t size = 1 + (random() % (size_t{16} << (2 * i)));
        const std::string sent(size, static_cast<char>(random()));
        std::string received(size, '?');
        ASSERT_OK_AND_ASSIGN(const StorageRef block, device_->Allocate(size));
        Outcome there;
        Outcome back;
        device_->Copy(block->data(), sent.data(), size, kToDevice, nullptr, there.callback());
        ASSERT_OK(there.Await());
        device_->Copy(received.data(), block->data(), size, kToHost, nullptr, back.callback());
        ASSERT_OK(back.Await());
        EXPECT_TRUE(received == sent);
      }
    });
  }
}

TEST_F(CudaDeviceTest, StopsPollingWhenIdle) {
  ASSERT_OK_AND_ASSIGN(const auto event, device_->Record());
  Outcome outcome;
  device_->WhenReached(*event, outcome.callback());
  ASSERT_OK(outcome.Await());
  const uint64_t queries = GetCounts(kGpu).event_queries;
  absl::SleepFor(absl::Milliseconds(20));
  EXPECT_EQ(GetCounts(kGpu).event_queries, queries);
}

TEST_F(CudaDeviceTest, AFaultEndsEveryWaitAndSticks) {
  ASSERT_OK_AND_ASSIGN(const StorageRef block, device_->Allocate(4 * kMiB));
  std::vector<std::byte> host(4 * kMiB);
  Block([] { cuda_double::SetStickyError(kGpu, cudaErrorIllegalAddress); });
  ASSERT_OK_AND_ASSIGN(const auto event, device_->Record());
  Outcome outcomes[4];
  device_->WhenReached(*event, outcomes[0].callback());
  device_->Copy(host.data(), block->data(), 8, kToHost, &*event, outcomes[1].callback());
  device_->Copy(host.data(), block->data(), 4 * kMiB, kToHost, &*event, outcomes[2].callback());
  Unblock();
  EXPECT_FALSE(outcomes[0].Await().ok());
  device_->Copy(block->data(), host.data(), 8, kToDevice, nullptr, outcomes[3].callback());
  for (const Outcome& outcome : outcomes) {
    EXPECT_FAILS(outcome.Await(), "cuda:3", "cudaErrorIllegalAddress");
  }
  EXPECT_EQ(device_->Allocate(1).status(), device_->status());
  EXPECT_EQ(device_->Record().status(), device_->status());
}

TEST_F(CudaDeviceTest, ItsLastReferenceMayGoOnItsOwnThread) {
  Block();
  ASSERT_OK_AND_ASSIGN(StorageRef block, device_->Allocate(1));
  ASSERT_OK_AND_ASSIGN(auto event, device_->Record());
  Outcome outcome;
  const Device::Event& reached = *event;
  device_->WhenReached(
      reached, [event = std::move(event), block = std::move(block), done = outcome.callback()](
                   absl::Status status) mutable { done(std::move(status)); });
  device_ = nullptr;
  Unblock();
  EXPECT_OK(outcome.Await());
}

TEST_F(CudaDeviceTest, ClosingDoesNotWaitForTheGpu) {
  ASSERT_OK(device_->Allocate(1));
  Block();
  device_ = nullptr;
  EXPECT_GT(GetCounts(kGpu).allocated_bytes, 0);
}

// Runs in a process of its own. The GPU is busy, so closing it takes a while.
[[noreturn]] void ExitWithDevice(bool in_static) {
  static std::shared_ptr<CudaDevice> device = *CudaDevice::Open(0, 0);
  std::atexit([] {
    device = nullptr;
    absl::SleepFor(absl::Milliseconds(100));  // Time for a wrong call to be made.
  });
  if (!device->compute().StartBlas().ok()) std::abort();
  cuda_double::Enqueue(device->compute().stream().handle(),
                       [] { absl::SleepFor(absl::Milliseconds(30)); });
  if (!in_static) device = nullptr;
  std::exit(0);
}

TEST(ExitTest, MakesNoCallOnceTheLibrariesUnload) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(ExitWithDevice(/*in_static=*/false), ::testing::ExitedWithCode(0), "");
  EXPECT_EXIT(ExitWithDevice(/*in_static=*/true), ::testing::ExitedWithCode(0), "");
}

TEST_F(CudaDeviceTest, ServesRdma) {
  std::vector<uint64_t> freed;
  ASSERT_OK_AND_ASSIGN(StorageRef block, device_->Allocate(100));
  const Device::Arena arena = device_->FindArena(block->data() + 99).value();
  EXPECT_FALSE(device_->FindArena(arena.data + arena.size));
  EXPECT_EQ(GetCounts(kGpu).synchronous_bytes, arena.size);
  std::shared_ptr<void> watch = device_->WatchArenas([&](uint64_t id) {
    Reveal(arena.data, arena.size);  // It is still there.
    freed.push_back(id);
  });

  ASSERT_OK_AND_ASSIGN(const int descriptor, device_->ExportDmaBuf(arena));
  const UniqueFd file(descriptor);
  struct stat facts = {};
  ASSERT_EQ(fstat(file.get(), &facts), 0);
  EXPECT_EQ(facts.st_size, arena.size);
  const uint64_t flushes = GetCounts(kGpu).flushes;
  EXPECT_OK(device_->FlushRemoteWrites());
  EXPECT_EQ(GetCounts(kGpu).flushes, flushes + 1);

  device_->Trim();
  EXPECT_TRUE(freed.empty());
  block = {};
  device_->Trim();
  EXPECT_FAILS(device_->ExportDmaBuf(arena), "not an arena");
  watch = nullptr;
  ASSERT_OK_AND_ASSIGN(block, device_->Allocate(100));
  EXPECT_NE(device_->FindArena(block->data())->id, arena.id);
  block = {};
  device_->Trim();
  EXPECT_EQ(freed, std::vector{arena.id});
}

// The other tests prove something only if the double refuses what it should.
TEST_F(CudaDeviceTest, TheDoubleIsStrict) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const RuntimeApi& api = **RuntimeApi::Get();
  ASSERT_OK_AND_ASSIGN(const StorageRef block, device_->Allocate(8));
  cudaStream_t stream = device_->compute().stream().handle();
  char host[8] = {};
  const auto run = [&](Region x, int64_t count) {
    const UnaryKernel kernel = {.count = count, .x = x, .out = x};
    device_->compute().Launch(kernel, {}).IgnoreError();
    api.cudaStreamSynchronize(stream);
  };
  const auto touch = [&] {
    std::signal(SIGSEGV, SIG_DFL);  // ThreadSanitizer's handler sometimes hangs as it symbolizes.
    *reinterpret_cast<volatile char*>(block->data()) = 1;
  };
  EXPECT_EXIT(touch(), ::testing::KilledBySignal(SIGSEGV), "");
  EXPECT_DEATH(api.cudaMemcpyAsync(block->data(), host, 8, cudaMemcpyHostToDevice, stream),
               "pinned");
  EXPECT_DEATH(api.cudaStreamQuery(nullptr), "default one");
  EXPECT_DEATH(std::thread([&] { api.cudaStreamQuery(stream); }).join(), "cudaSetDevice");
  EXPECT_DEATH(run({block->data(), 8}, 3), "outside a tensor");
  EXPECT_DEATH(run({block->data() + 2, 4}, 1), "unaligned");
  EXPECT_DEATH(run({host, 8}, 1), "another device");
}

}  // namespace
}  // namespace weft::cuda
