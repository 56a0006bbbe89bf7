// The plugin's kernels on the double, and the cooperation of threads that the double leaves out.

#include <gtest/gtest.h>

#include <atomic>
#include <barrier>
#include <cmath>
#include <deque>
#include <set>
#include <thread>

#include "core/base/testing.h"
#include "core/executor/evaluate.h"
#include "plugins/cuda/checks/checks.h"
#include "plugins/cuda/device_code/threads.h"

namespace weft::cuda {
namespace {

TEST(KernelsTest, EveryOperatorHasACase) {
  ASSERT_OK_AND_ASSIGN(const OpenedDevice gpu, OpenDevice("cuda"));
  std::set<std::pair<std::string, std::string>> covered;
  for (const KernelCase& test : KernelCases()) {
    if (test.error.empty()) covered.emplace(test.domain, test.op);
  }
  const Checker checker(gpu);
  for (const KernelDef* def : checker.kernels().List()) {
    EXPECT_TRUE(covered.contains({def->domain, def->op})) << def->op;
  }
}

TEST(KernelsTest, TheComparisonCanFail) {
  const Tensor one = Tensor::Scalar(1.0f);
  EXPECT_FAILS(CompareTensors(Tensor::Scalar(1.001f), one, Checker::kTolerance), "element 0");
  EXPECT_FAILS(CompareTensors(Tensor::Scalar(NAN), one, Checker::kTolerance), "nan");
  EXPECT_FAILS(CompareTensors(one.View({1}), one, Checker::kTolerance), "[1]");
  EXPECT_FAILS(CompareTensors(Tensor::Scalar(1), Tensor::Scalar(2), 0), "differs");
}

TEST(KernelsTest, LeavesOtherNodesToTheCpu) {
  ASSERT_OK_AND_ASSIGN(const DevicePlugin* plugin, LoadDevicePlugin("cuda"));
  const auto supports = [&](const char* op, ValueInfo input, Attributes attributes = {}) {
    Graph graph;
    const ValueId id = graph.AddValue({std::move(input)});
    const Node node = {.op = op, .opset = 21, .inputs = {id}, .attributes = std::move(attributes)};
    return plugin->Supports(graph, node).has_value();
  };
  EXPECT_TRUE(supports("Div", {.dtype = DType::kFloat32}));
  EXPECT_FALSE(supports("Div", {.dtype = DType::kInt64}));
  EXPECT_FALSE(supports("Div", {}));
  EXPECT_FALSE(supports("Div", {.dtype = DType::kFloat32, .shape = std::vector<Dim>(9, 2)}));
  EXPECT_FALSE(supports("Conv", {.dtype = DType::kFloat32}));
  EXPECT_FALSE(supports("Cast", {.dtype = DType::kFloat32}, {{"to", 10}}));
}

TEST(KernelsTest, RefusesWhatWouldFaultTheGpu) {
  ASSERT_OK_AND_ASSIGN(const OpenedDevice gpu, OpenDevice("cuda"));
  const Checker checker(gpu);
  const auto run = [&](const char* op, const Tensor& x) {
    return EvaluateNode(checker.kernels(), {.op = op, .opset = 21, .outputs = {0}}, {&x, 1});
  };
  EXPECT_FAILS(run("Exp", Tensor::Scalar(1.0f)), "not on cuda:0");
  EXPECT_FAILS(run("Exp", *checker.ToDevice(Tensor::Scalar(true))), "bool", "does not take");
  ASSERT_OK_AND_ASSIGN(const Tensor deep,
                       Tensor::Allocate(DType::kUint8, Shape(9, 2), *gpu.device));
  EXPECT_FAILS(run("Transpose", deep), "at most 8 axes");
}

// One block of a launch, with a real thread for each of the GPU's.
struct Block {
  Block() {
    for (int i = 0; i < kBlockThreads / kWarpThreads; ++i) warps.emplace_back(kWarpThreads);
  }

  std::barrier<> all{kBlockThreads};
  std::deque<std::barrier<>> warps;
  int64_t registers[kBlockThreads] = {};
  int64_t shared[kBlockThreads / kWarpThreads] = {};
};

struct EmulatedThread {
  int block() const { return 0; }
  int blocks() const { return 1; }
  int team() const { return number / team_size; }
  int lane() const { return number % team_size; }
  int width() const { return team_size; }

  int64_t Exchange(int64_t value, int mask) const {
    state->registers[number] = value;
    state->warps[number / kWarpThreads].arrive_and_wait();
    value = state->registers[number ^ mask];
    state->warps[number / kWarpThreads].arrive_and_wait();
    return value;
  }
  void Synchronize() const { state->all.arrive_and_wait(); }
  template <typename T>
  T* Shared() const {
    return state->shared;
  }

  Block* state;
  int number;
  int team_size;
};

TEST(ThreadsTest, EveryThreadOfATeamGetsItsRowsSum) {
  constexpr int64_t kLength = 300;
  for (const int team : {1, kWarpThreads, kBlockThreads}) {
    const int64_t rows = (kBlockThreads / team) + 1;
    Block block;
    std::vector<std::atomic<int>> right(rows);
    std::vector<std::atomic<int>> leaders(rows);
    std::vector<std::jthread> running;
    for (int number = 0; number < kBlockThreads; ++number) {
      running.emplace_back([&, number] {
        const Threads<EmulatedThread> threads = {{&block, number, team}};
        threads.ForEachRow(rows, [&](int64_t row) {
          int64_t sum = 0;
          threads.ForEachInRow(kLength, [&](int64_t i) { sum += (row + 1) * (i + 1); });
          right[row] +=
              threads.Combine(sum, std::plus()) == (row + 1) * kLength * (kLength + 1) / 2;
          leaders[row] += threads.leads_row();
        });
      });
    }
    running.clear();
    for (int64_t row = 0; row < rows; ++row) {
      EXPECT_EQ(right[row], team) << "row " << row;
      EXPECT_EQ(leaders[row], 1) << "row " << row;
    }
  }
}

}  // namespace
}  // namespace weft::cuda
