// What training's errors say when a step is late or a worker is lost, and how its waits end.

#include <future>

#include "core/session/diagnosis/tests/support.h"
#include "core/session/group/tests/ranks.h"

namespace weft::testing {
namespace {

// y = tanh(x * a) * b, with one product on each of `stages`. `gate` holds the first.
Model TwoLayers(const Gate& gate, int stages) {
  GraphBuilder builder;
  auto x = gate.Hold(builder, builder.Input("x", DType::kFloat32, {"batch", 2}), 0);
  x = builder.Op("Mul", {x, builder.Initializer("a", Ones())}, {}, {.stage = 0});
  x = builder.Op("Tanh", {x}, {}, {.name = "hidden", .stage = 0});
  builder.Output(
      "y", builder.Op("Mul", {x, builder.Initializer("b", Ones())}, {}, {.stage = stages - 1}));
  return builder.Build(TestKernels()).value();
}

std::future<absl::Status> StepApart(const Trainer& trainer) {
  return std::async(std::launch::async,
                    [&] { return trainer.Step({{"x", Ones()}}, Ones()).status(); });
}

TEST(ThreadsTraining, ADeadlineBlamesTheStageThatTheOthersWaitFor) {
  const Gate gate;
  const MortalCluster mortal(2);
  ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                       Trainer::Create(TwoLayers(gate, 2), mortal.cluster, {.loss = Loss::kMse}));
  EXPECT_TRUE(TimesOutWith(
      [&] { return trainer.Step({{"x", Ones()}}, Ones(), {.timeout = kShort}).status(); },
      {"step 1 did not end within 50ms: worker 0 (",
       R"(is running node "Gate_0" (Gate). Meanwhile worker 1 is waiting for "hidden:0" from worker 0)"}));
}

TEST(ThreadsTraining, ADeadlineNamesTheAllReduceThatAReplicaNeverReached) {
  const Gate gate;
  const MortalCluster mortal(2);
  ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                       Trainer::Create(TwoLayers(gate, 1), mortal.cluster,
                                       {.session = {.replicas = 2}, .loss = Loss::kMse}));
  // Another session takes one replica's only thread.
  const Gate other;
  GraphBuilder builder;
  const auto x = builder.Op("Neg", {builder.Input("x", DType::kFloat32, {1, 2})}, {}, {.stage = 0});
  builder.Output("y", other.Hold(builder, x, 1));
  ASSERT_OK_AND_ASSIGN(const Session hog,
                       Session::Create(builder.Build(TestKernels()).value(), mortal.cluster));
  ASSERT_OK(hog.RunAsync({{"x", Ones()}}));
  ASSERT_TRUE(other.AwaitArrival());
  gate.Open();
  const Tensor rows = Tensor::Of<float>({2, 2}, {1, 2, 3, 4});
  EXPECT_TRUE(TimesOutWith(
      [&] { return trainer.Step({{"x", rows}}, rows, {.timeout = 4 * kShort}).status(); },
      {"200ms: worker 1 (", "(Gate) for another step",
       "worker 0 is waiting for worker 1 to call node \"", "(AllReduce)"}));
}

TEST(ThreadsTraining, ALateBackwardPassBlamesTheForwardOne) {
  const Gate gate;
  const MortalCluster mortal(2);
  ASSERT_OK_AND_ASSIGN(const Session session,
                       autograd::CreateSession(TwoLayers(gate, 2), mortal.cluster));
  EXPECT_TRUE(TimesOutWith(
      [&] {
        const autograd::Context context;
        const autograd::Context::Scope scope(context);
        const Cancellation stop;
        const Buffer y = session.RunAsync({{"x", Ones()}}, {.cancellation = stop}).value()[0];
        absl::Status late = context.Backward({y}, {Ones()}, {.timeout = kShort});
        stop.Cancel();
        return late;
      },
      {"the backward pass did not end within 50ms, nor did a step that it needs: worker 0 (",
       "is running node \"Gate_0\" (Gate)"}));
}

TEST(ThreadsTraining, ALossNamesWhatTheStepWasWaitingFor) {
  const Gate gate;
  MortalCluster mortal(2);
  ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                       Trainer::Create(TwoLayers(gate, 2), mortal.cluster, {.loss = Loss::kMse}));
  std::future<absl::Status> step = StepApart(trainer);
  EXPECT_TRUE(gate.AwaitArrival());
  mortal.workers[0].reset();
  EXPECT_FAILS(step.get(), "worker 0 (", "; step 1 was waiting for \"hidden:0\" from it");
}

TEST(ThreadsTraining, TheWaitForAnotherThreadsCallCanBeEnded) {
  const Gate gate;
  const MortalCluster mortal(1);
  ASSERT_OK_AND_ASSIGN(const Trainer trainer,
                       Trainer::Create(TwoLayers(gate, 1), mortal.cluster, {.loss = Loss::kMse}));
  std::future<absl::Status> first = StepApart(trainer);
  EXPECT_TRUE(gate.AwaitArrival());
  {
    const Interruption interruption;
    EXPECT_FAILS(trainer.Parameters(), "interrupted");
    EXPECT_FAILS(trainer.SetLearningRate(1), "interrupted");
  }
  const absl::Status late = trainer.Step({{"x", Ones()}}, Ones(), {.timeout = kShort}).status();
  EXPECT_TRUE(absl::IsDeadlineExceeded(late));
  EXPECT_FAILS(late, "an earlier call on the Trainer has yet to end after 50ms");
  const Cancellation cancelled;
  cancelled.Cancel();
  EXPECT_TRUE(absl::IsCancelled(
      trainer.Evaluate({{"x", Ones()}}, Ones(), {.cancellation = cancelled}).status()));

  std::future<absl::Status> second = StepApart(trainer);
  gate.Open();
  EXPECT_OK(first.get());
  EXPECT_OK(second.get());
  EXPECT_EQ(trainer.steps(), 2);
}

TEST(ThreadsTraining, TheWaitForAnotherThreadsBackwardPassCanBeCancelled) {
  const Gate gate;
  const MortalCluster mortal(1);
  ASSERT_OK_AND_ASSIGN(const Session session,
                       autograd::CreateSession(TwoLayers(gate, 1), mortal.cluster));
  const autograd::Context context;
  const autograd::Context::Scope scope(context);
  const Buffer y = session.RunAsync({{"x", Ones()}}).value()[0];
  auto first = std::async(std::launch::async, [&] { return context.Backward({y}, {Ones()}); });
  const Cancellation cancelled;
  cancelled.Cancel();
  // With no roots it does nothing, once it has its turn.
  absl::Status second;
  Eventually([&] {
    second = context.Backward({}, {}, {.cancellation = cancelled});
    return !second.ok();
  });
  EXPECT_TRUE(absl::IsCancelled(second));
  EXPECT_FAILS(second, "waiting for an earlier call on the autograd context");
  gate.Open();
  EXPECT_OK(first.get());
}

}  // namespace
}  // namespace weft::testing
