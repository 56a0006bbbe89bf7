// Whole models on two of the double's GPUs, against the CPU.

#include "plugins/cuda/tests/models.h"

#include <gtest/gtest.h>

#include "core/base/testing.h"
#include "core/kernels/testing.h"
#include "plugins/cuda/double/control.h"

namespace weft::cuda {
namespace {

constexpr double kTolerance = 1e-4;

void ExpectCpusResults(Architecture architecture, const Cluster& cluster, bool optimize) {
  ASSERT_OK_AND_ASSIGN(const Model model, MakeModel(architecture));
  ASSERT_OK_AND_ASSIGN(const Session cpu, Session::Create(model));
  ASSERT_OK_AND_ASSIGN(const Session gpus, Session::Create(model, cluster, {.optimize = optimize}));
  ASSERT_EQ(gpus.plan().stages.size(), 2);
  for (const Plan::Stage& stage : gpus.plan().stages) {
    EXPECT_TRUE(stage.device.starts_with("cuda")) << stage.device;
    for (const auto& node : stage.host_nodes) {
      EXPECT_TRUE(node.is_shape_arithmetic) << node.name << " (" << node.op << ") is on the CPU";
    }
  }

  // The steps overlap, and have different sizes.
  std::vector<std::pair<Feeds, Buffer>> steps;
  for (const auto& [batch, length] : {std::pair{2, 7}, {1, 1}, {9, 16}, {1, 12}, {3, 5}}) {
    const Feeds feeds = MakeFeeds(architecture, batch, length);
    ASSERT_OK_AND_ASSIGN(const std::vector<Buffer> outputs, gpus.RunAsync(feeds));
    steps.emplace_back(feeds, outputs[0]);
  }
  for (const auto& [feeds, output] : steps) {
    ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> expected, cpu.Run(feeds));
    EXPECT_TRUE(testing::Equals(output.TransferFromServer(), expected[0], kTolerance));
  }
}

class ThreadsTest : public ::testing::TestWithParam<std::tuple<Architecture, bool>> {};

TEST_P(ThreadsTest, MatchesTheCpu) {
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, Cluster::InProcess(2, {.device = "cuda"}));
  const uint64_t before[] = {cuda_double::GetCounts(0).launches,
                             cuda_double::GetCounts(1).launches};
  ExpectCpusResults(std::get<0>(GetParam()), cluster, std::get<1>(GetParam()));
  for (const int gpu : {0, 1}) EXPECT_GT(cuda_double::GetCounts(gpu).launches, before[gpu]);
}

INSTANTIATE_TEST_SUITE_P(Models, ThreadsTest,
                         ::testing::Combine(::testing::Values(Architecture::kMlp,
                                                              Architecture::kBert,
                                                              Architecture::kGpt2),
                                            ::testing::Bool()));

TEST(ErrorsTest, ABadTokenFailsOnlyItsStep) {
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, Cluster::InProcess(2, {.device = "cuda"}));
  ASSERT_OK_AND_ASSIGN(const Model model, MakeModel(Architecture::kGpt2));
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(model, cluster));
  Feeds feeds = MakeFeeds(Architecture::kGpt2, 1, 2);
  feeds["ids"] = testing::Ints({1, 2}, {0, kVocabulary});
  EXPECT_FAILS(session.Run(feeds), "Gather", "index 61", "out of range");
  EXPECT_OK(session.Run(MakeFeeds(Architecture::kGpt2, 1, 2)));
}

TEST(ErrorsTest, AFaultOfTheGpuFailsTheStep) {
  ASSERT_OK_AND_ASSIGN(const Model model, MakeModel(Architecture::kMlp));
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, Cluster::InProcess(2, {.device = "cuda:7"}));
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(model, cluster));
  cuda_double::SetStickyError(7, cudaErrorIllegalAddress);
  EXPECT_FAILS(session.Run(MakeFeeds(Architecture::kMlp, 1, 1)), "cuda:7", "IllegalAddress");
}

TEST(ProcessesTest, Gpt2MatchesTheCpu) {
  ASSERT_OK_AND_ASSIGN(const Cluster cluster,
                       Cluster::Local(2, {.transports = {"shm"}, .device = "cuda"}));
  ExpectCpusResults(Architecture::kGpt2, cluster, /*optimize=*/true);
}

}  // namespace
}  // namespace weft::cuda
