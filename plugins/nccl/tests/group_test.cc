// The plugin under real Hosts and Groups.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <random>
#include <thread>

#include "absl/log/check.h"
#include "core/comm/collectives/collectives.h"
#include "core/comm/test_cluster.h"
#include "core/tensor/device_copy.h"
#include "plugins/cuda/device/cuda_device.h"
#include "plugins/cuda/double/control.h"
#include "plugins/nccl/double/control.h"

namespace weft::comm {
namespace {

using nccl_double::ControlsOf;
using testing::Eventually;

constexpr int kRanks = 4;
// One size for all, so that NCCL itself would not notice a swap.
constexpr int64_t kElements = 1024;

// A Host on each of four GPUs.
class Machine {
 public:
  // A Group that has tried to form a team.
  Members Form() {
    absl::StatusOr<Members> members = cluster_.Form(cluster_.Options());
    CHECK_OK(members.status());
    std::vector<Future<>> formed;
    for (const auto& member : *members) {
      Promise<> promise;
      formed.push_back(promise.future());
      member->group().FormDeviceTeam({0, 1, 2, 3}, std::move(promise));
    }
    for (const Future<>& future : formed) CHECK_OK(Get(future));
    return *members;
  }

  // Queues a kernel that adds `term` to each element of `input`, or of a tensor of zeros.
  Tensor Add(int rank, const Tensor& input, uint32_t term) {
    Tensor output = *Tensor::Allocate(DType::kUint32, {kElements}, *gpus_[rank]);
    const auto reveal = [](const std::byte* data) {
      return reinterpret_cast<uint32_t*>(cuda_double::Reveal(data, kElements * sizeof(uint32_t)));
    };
    cuda_double::Enqueue(
        gpus_[rank]->compute().stream().handle(),
        [from = input ? reveal(input.data()) : nullptr, to = reveal(output.data()), term] {
          for (int64_t i = 0; i < kElements; ++i) to[i] = (from ? from[i] : 0) + term;
        });
    return output;
  }

 private:
  std::shared_ptr<cuda::CudaDevice> gpus_[kRanks];
  TestCluster cluster_{kRanks - 1, {.bootstrap = "inproc"}, [this](int rank, HostOptions& options) {
                         options.device = gpus_[rank] = *cuda::CudaDevice::Open(rank, 0);
                       }};
};

// One step of a random graph of kernels, transfers and collectives. Each node runs as soon as its
// input is there, so the order differs from rank to rank and from run to run.
class Step {
 public:
  Step(Machine& machine, const Members& members, uint64_t step, std::mt19937& random)
      : machine_(machine), members_(members), step_(step) {
    for (int rank = 0; rank < kRanks; ++rank) {
      const uint32_t term = random();
      Value& value = NewValue(rank, term);
      starts.push_back(
          [this, &value, term] { Produce(value, machine_.Add(value.rank, {}, term)); });
    }
    for (uint32_t node = 0; node < 20; ++node) {
      random() % 5 == 0 ? AddCollective(node, random) : AddTransfer(node, random);
    }
  }

  void Abort(int rank) { group(rank).AbortStep(step_, absl::CancelledError("aborted on purpose")); }
  bool over() const { return pending_ == 0; }

  // Checks every value that was produced, and counts those that were not.
  int Check() const {
    int missing = 0;
    for (const Value& value : values_) {
      if (!value.tensor) {
        ++missing;
        continue;
      }
      Promise<Tensor> promise;
      const Future<Tensor> copy = promise.future();
      CopyToHost(value.tensor, SystemAllocator(), std::move(promise));
      EXPECT_EQ(std::ranges::count(Get(copy)->values<uint32_t>(), value.expected), kElements)
          << "step " << step_ << " on rank " << value.rank;
    }
    return missing;
  }

  // Call each once, in any order.
  std::vector<std::function<void()>> starts;

 private:
  struct Value {
    int rank;
    uint32_t expected;
    std::vector<std::function<void(const Tensor&)>> consumers;
    Tensor tensor;
  };

  Group& group(int rank) const { return members_[rank]->group(); }
  Value& NewValue(int rank, uint32_t expected) { return values_.emplace_back(rank, expected); }

  Value& Pick(int rank, std::mt19937& random) {
    for (;;) {
      if (Value& value = values_[random() % values_.size()]; value.rank == rank) return value;
    }
  }

  void Produce(Value& value, Tensor tensor) {
    value.tensor = std::move(tensor);
    for (const auto& consume : value.consumers) consume(value.tensor);
  }

  RecvCallback Into(Value& value) {
    ++pending_;
    return [this, &value](absl::StatusOr<Tensor> tensor) {
      group(value.rank).Defer([this, &value, tensor = std::move(tensor)] {
        if (tensor.ok()) Produce(value, *tensor);
        --pending_;
      });
    };
  }

  void AddTransfer(uint32_t node, std::mt19937& random) {
    const int from = random() % kRanks;
    const int to = (from + 1 + random() % (kRanks - 1)) % kRanks;
    const uint32_t term = random();
    const Key key = {step_, node};
    Value& input = Pick(from, random);
    Value& output = NewValue(to, input.expected + term);
    input.consumers.push_back([=, this](const Tensor& tensor) {
      group(from).Send(to, key, machine_.Add(from, tensor, term), [](const absl::Status&) {});
    });
    starts.push_back(
        [=, this, &output] { group(to).Recv(from, key, {.to_device = true}, Into(output)); });
  }

  void AddCollective(uint32_t node, std::mt19937& random) {
    const bool sums = random() % 2 == 0;
    const int root = random() % kRanks;
    std::vector<Value*> inputs;
    uint32_t expected = 0;
    for (int rank = 0; rank < kRanks; ++rank) {
      inputs.push_back(&Pick(rank, random));
      if (sums || rank == root) expected += inputs.back()->expected;
    }
    for (int rank = 0; rank < kRanks; ++rank) {
      inputs[rank]->consumers.push_back(
          [=, this, &output = NewValue(rank, expected)](const Tensor& tensor) {
            RunCollective({members_[rank], &group(rank)},
                          {.kind = sums ? CollectiveKind::kAllReduce : CollectiveKind::kBroadcast,
                           .root = root,
                           .ranks = {0, 1, 2, 3},
                           .step = step_,
                           .index = node,
                           .input = tensor},
                          Into(output));
          });
    }
  }

  Machine& machine_;
  const Members& members_;
  const uint64_t step_;
  std::deque<Value> values_;
  std::atomic<int> pending_ = 0;
};

// Runs overlapping steps, and aborts every third, on each rank at a different moment.
void RunSteps(Machine& machine, const Members& members, uint32_t seed, int* cut_short) {
  constexpr int kSteps = 9;
  std::mt19937 random(seed);
  std::deque<Step> steps;
  std::vector<std::function<void()>> script;
  for (int i = 0; i < kSteps; ++i) {
    Step& step = steps.emplace_back(machine, members, seed * kSteps + i, random);
    script.insert(script.end(), step.starts.begin(), step.starts.end());
  }
  std::ranges::shuffle(script, random);
  for (int i = 0; i < kSteps; i += 3) {
    for (int rank = 0; rank < kRanks; ++rank) {
      script.insert(script.end() - random() % (script.size() / 3),
                    [&step = steps[i], rank] { step.Abort(rank); });
    }
  }
  for (const auto& action : script) {
    action();
    std::this_thread::sleep_for(std::chrono::microseconds(300));
  }
  // Callbacks refer to the steps, so there is no going on without them.
  CHECK(Eventually([&] { return std::ranges::all_of(steps, &Step::over); }))
      << "deadlock with seed " << seed;
  for (int i = 0; i < kSteps; ++i) {
    const int missing = steps[i].Check();
    EXPECT_TRUE(missing == 0 || i % 3 == 0) << "step " << i << " of seed " << seed;
    *cut_short += missing > 0;
  }
  for (const auto& member : members) {
    EXPECT_OK(member->group().status());
    EXPECT_TRUE(Eventually([&] { return member->pins() == 0; }));
  }
}

TEST(NcclGroup, RandomGraphsWithOverlappingAndAbortedStepsNeverDeadlockOrSwap) {
  Machine machine;
  const Members members = machine.Form();
  ASSERT_NE(members[0]->group().device_team(), nullptr);
  const uint64_t sends = ControlsOf(1).sends;
  const uint64_t collectives = ControlsOf(1).collectives;
  int cut_short = 0;
  for (uint32_t seed = 1; seed <= 8; ++seed) RunSteps(machine, members, seed, &cut_short);
  EXPECT_GT(cut_short, 0);
  EXPECT_GT(ControlsOf(1).sends - sends, 100);
  EXPECT_GT(ControlsOf(1).collectives - collectives, 100);
  EXPECT_EQ(members[1]->StatsFor(2).device_transport, "nccl");
}

TEST(NcclGroup, ASecondGroupOnTheSameGpusStagesThroughTheHost) {
  Machine machine;
  const Members first = machine.Form();
  const Members second = machine.Form();
  for (int rank = 0; rank < kRanks; ++rank) {
    EXPECT_NE(first[rank]->group().device_team(), nullptr);
    EXPECT_EQ(second[rank]->group().device_team(), nullptr);
  }
  const uint64_t sends = ControlsOf(1).sends;
  int cut_short = 0;
  RunSteps(machine, second, 1, &cut_short);
  EXPECT_EQ(ControlsOf(1).sends, sends);
  RunSteps(machine, first, 1, &cut_short);
  EXPECT_GT(ControlsOf(1).sends, sends);
}

TEST(NcclGroup, AnErrorInNcclEndsTheGroupOnEveryRank) {
  Machine machine;
  const Members members = machine.Form();
  ControlsOf(2).async_error = ncclSystemError;
  members[1]->Send(2, {1, 1}, machine.Add(1, {}, 1));
  EXPECT_FAILS(Get(members[2]->Recv(1, {1, 1}, {.to_device = true})), "system error");
  for (const auto& member : members) EXPECT_FAILS(member->AwaitEnd(), "system error");
  ControlsOf(2).async_error = ncclSuccess;
}

}  // namespace
}  // namespace weft::comm
