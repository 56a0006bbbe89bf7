// Variables, and the ordering of runs, through the interfaces that a Trainer uses.

#include <algorithm>
#include <utility>

#include "core/session/client/dispatch.h"
#include "core/session/model_state.h"
#include "core/training/autograd/test_models.h"
#include "core/training/placed_model.h"

namespace weft::testing {
namespace {

using internal::Dispatch;
using internal::PlacedModel;
using internal::ProgramPtr;
namespace state_op = internal::state_op;

constexpr int64_t kWidth = 512;
constexpr uint64_t kWeightBytes = kWidth * kWidth * sizeof(float);

// Builds programs over a weight of zeros that two stages read.
class TiedWeight {
 public:
  explicit TiedWeight(const Cluster& cluster) {
    Tensor zeros = Tensor::Allocate(DType::kFloat32, {kWidth, kWidth}).value();
    std::ranges::fill(zeros.mutable_values<float>(), 0.0F);
    GraphBuilder builder;
    const auto w = builder.Initializer("w", zeros);
    auto value = builder.Input("x", DType::kFloat32, {1, kWidth});
    for (const int stage : {0, 1}) value = builder.Op("MatMul", {value, w}, {}, {.stage = stage});
    builder.Output("y", value);
    const auto deployment =
        internal::Deployment::Create(cluster, {}, internal::Replication::kIndependent).value();
    placed_ = PlacedModel::Load(builder.Build(TestKernels()).value(), deployment, {}).value();
  }

  // Its output "w" is the weight as stage `from` has it, after a stop at `gate` on stage 1.
  ProgramPtr Reader(int from, const Gate* gate = nullptr) const {
    Graph graph = Blank();
    ValueId value = Apply(graph, state_op::kRead, kNoValue, from);
    if (gate != nullptr) {
      GraphBuilder builder;
      builder.Output("y", gate->Hold(builder, builder.InputOfAnyShape("x", DType::kFloat32), 1));
      Node node = internal::ModelState::Of(builder.Build(TestKernels()).value()).graph.nodes.at(0);
      node.inputs = {value};
      node.outputs = {value = graph.AddValue({{"w", DType::kFloat32}})};
      graph.nodes.push_back(std::move(node));
    }
    graph.outputs = {value};
    return Load(placed_->Cut(graph));
  }

  // Adds 1 to the owner's weight, which it gets by `access`.
  ProgramPtr Increment(std::string_view access) const {
    Graph graph = Blank();
    const ValueId old = Apply(graph, access, kNoValue, 0);
    const ValueId one =
        graph.AddValue({{"one", DType::kFloat32}, Weight::Of(Tensor::Scalar(1.0F))});
    const ValueId sum = graph.AddValue({{"sum", DType::kFloat32}});
    graph.nodes.push_back({.op = "Add", .opset = 14, .inputs = {old, one}, .outputs = {sum}});
    Apply(graph, state_op::kAssign, sum, 0);
    return Load(placed_->Cut(graph));
  }

  ProgramPtr Sharing() const { return Load(placed_->ShareParameters()); }

  Dispatch Begin(const RunOptions& options = {}) const {
    return Dispatch::Begin(*placed_->deployment, "a test", options).value();
  }
  Buffer Read(const ProgramPtr& reader) const { return Begin().Run(*reader, 0, {}).at("w"); }
  absl::Status Run(const ProgramPtr& program) const {
    Dispatch dispatch = Begin();
    dispatch.Run(*program, 0, {});
    return dispatch.Seal().Await();
  }

 private:
  Graph Blank() const { return {.values = placed_->graph.values}; }
  ProgramPtr Load(PartitionedGraph parts) const {
    return placed_->deployment->Load(std::move(parts)).value();
  }

  ValueId Apply(Graph& graph, std::string_view op, ValueId input, int stage) const {
    const ValueId output = input == kNoValue ? graph.AddValue({{"w", DType::kFloat32}}) : kNoValue;
    graph.nodes.push_back(
        internal::StateNode(op, placed_->KeyOf(placed_->variables.at(0)), input, output, stage));
    return output;
  }

  std::shared_ptr<const PlacedModel> placed_;
};

bool IsAll(const Buffer& buffer, float value) {
  const Tensor tensor = buffer.TransferFromServer().value();
  return std::ranges::count(tensor.values<float>(), value) == kWidth * kWidth;
}

TEST_P(ClusterTest, AnUpdateLeavesAloneTheWeightThatASlowReaderWasSent) {
  for (const std::string_view access : {state_op::kTake, state_op::kRead}) {
    const TiedWeight weight(MakeCluster(2));
    const ProgramPtr increment = weight.Increment(access);
    const Gate gate;
    const ProgramPtr slow_reader = weight.Reader(0, &gate);
    const Buffer sent = weight.Read(slow_reader);
    ASSERT_TRUE(gate.AwaitArrival());
    for (int i = 0; i < 3; ++i) ASSERT_OK(weight.Run(increment));
    gate.Open();
    EXPECT_TRUE(IsAll(sent, 0)) << access;
    EXPECT_TRUE(IsAll(weight.Read(slow_reader), 3)) << access;
  }
}

TEST_P(ClusterTest, AVariableThatNobodyHoldsIsUpdatedInTheMemoryThatItWasLoadedInto) {
  const Cluster cluster = MakeCluster(2);
  {
    const TiedWeight weight(cluster);
    ASSERT_OK(weight.Run(weight.Increment(state_op::kTake)));
    ASSERT_OK(weight.Run(weight.Increment(state_op::kRead)));
    const ProgramPtr copy_reader = weight.Reader(1);
    EXPECT_TRUE(IsAll(weight.Read(copy_reader), 0));
    ASSERT_TRUE(Eventually([&] { return TrafficOf(cluster, 1, PeerStats::kClient).pins == 0; }));
    ASSERT_OK(weight.Run(weight.Sharing()));
    EXPECT_TRUE(IsAll(weight.Read(copy_reader), 2));
    for (int worker = 0; worker < 2; ++worker) {
      EXPECT_TRUE(
          Eventually([&] { return StatsOf(cluster, worker).bytes_in_use == kWeightBytes; }));
    }
  }
  EXPECT_TRUE(Eventually([&] { return StatsOf(cluster, 0).bytes_in_use == 0; }));
}

TEST_P(ClusterTest, VariablesCountAgainstTheMemoryLimitOnlyOnce) {
  const Cluster cluster = MakeCluster(1, {.memory_limit = 3 * kWeightBytes});
  const Session session = Trainable(Perceptron(kWidth), cluster, {.freeze = {"w2"}});
  EXPECT_EQ(session.plan().stages[0].weight_bytes, 2 * kWeightBytes);
  EXPECT_FAILS(autograd::CreateSession(session.model(), cluster), "do not fit");
}

TEST_P(ClusterTest, ARunWaitsForThoseThatItFollowsUnlessItIsCancelled) {
  const TiedWeight weight(MakeCluster(2, {.threads = 2}));
  const Gate gate;
  const ProgramPtr held = weight.Reader(1, &gate);
  const ProgramPtr reader = weight.Reader(1);
  const uint64_t name = held->epoch->NewName();
  const Buffer first = weight.Begin().Run(*held, 0, {}, {.name = name}).at("w");
  const Buffer second = weight.Begin().Run(*reader, 0, {}, {.after = {name}}).at("w");
  const Buffer impatient = weight.Begin({.timeout = absl::Milliseconds(20)})
                               .Run(*reader, 0, {}, {.after = {name}})
                               .at("w");
  EXPECT_FAILS(impatient.ready().Await(), "did not end within");
  EXPECT_TRUE(IsAll(weight.Read(reader), 0)) << "a run that follows none must not wait";
  EXPECT_FALSE(second.is_ready());
  gate.Open();
  EXPECT_TRUE(IsAll(second, 0));
  EXPECT_OK(first.ready().Await());
}

TEST_P(ClusterTest, ARunThatArrivesAfterItsDispatchHasFailedDoesNothing) {
  const TiedWeight weight(MakeCluster(2));
  const ProgramPtr increment = weight.Increment(state_op::kRead);
  const ProgramPtr reader = weight.Reader(0);
  Dispatch dispatch = weight.Begin();
  dispatch.Run(*increment, 0, {}, {.service = "nonesuch"});
  EXPECT_FAILS(dispatch.result().Await(), "no service", "nonesuch");
  dispatch.Run(*increment, 0, {}, {.lane = 1});
  EXPECT_TRUE(IsAll(weight.Read(reader), 0));
}

}  // namespace
}  // namespace weft::testing
