// What a Session's errors say when a step is late or a worker is lost.

#include <atomic>
#include <csignal>
#include <future>

#include "absl/cleanup/cleanup.h"
#include "core/session/diagnosis/tests/support.h"

namespace weft::testing {
namespace {

// Three stages, of which the second is held at `gate`. It sends `name`:0 to the third.
GraphBuilder Pipeline(const Gate& gate, const std::string& name = "layer") {
  GraphBuilder builder;
  auto value = builder.Op("Neg", {builder.Input("x", DType::kFloat32, {1, 2})}, {}, {.stage = 0});
  value = builder.Op("Abs", {gate.Hold(builder, value, 1)}, {}, {.name = name, .stage = 1});
  builder.Output("y", builder.Op("Neg", {value}, {}, {.stage = 2}));
  return builder;
}

Session LoadOn(const GraphBuilder& builder, const Cluster& cluster,
               const std::shared_ptr<const KernelRegistry>& kernels = TestKernels()) {
  return Session::Create(builder.Build(kernels).value(), cluster).value();
}

// A kernel that calls one function when it is made, and another in each step.
class Scripted final : public Kernel {
 public:
  static std::shared_ptr<const KernelRegistry> Registry(const std::function<void()>& on_load,
                                                        const std::function<void()>& on_step) {
    auto kernels = std::make_shared<KernelRegistry>(BuiltinKernels());
    kernels->Register({.op = "Scripted",
                       .domain = "test",
                       .create = [=](KernelSetup&) -> absl::StatusOr<std::unique_ptr<Kernel>> {
                         on_load();
                         return std::make_unique<Scripted>(on_step);
                       },
                       .min_inputs = 1});
    return kernels;
  }

  // It runs on the second of two stages.
  static GraphBuilder Model() {
    GraphBuilder builder;
    const auto x =
        builder.Op("Neg", {builder.Input("x", DType::kFloat32, {1, 2})}, {}, {.stage = 0});
    builder.Output("y", builder.Op("Scripted", {x}, {}, {.domain = "test", .stage = 1}));
    return builder;
  }

  explicit Scripted(std::function<void()> on_step) : on_step_(std::move(on_step)) {}

  absl::Status Compute(KernelContext& context) const override {
    on_step_();
    context.SetOutput(0, context.input(0));
    return absl::OkStatus();
  }

 private:
  std::function<void()> on_step_;
};

TEST_P(ClusterTest, ADeadlineBlamesTheLongKernelAndSaysWhatTheOthersDo) {
  const Gate gate;  // It holds the worker's only thread.
  const Session session = Load(Pipeline(gate, "a\n\"b"), MakeCluster(3));
  EXPECT_TRUE(
      TimesOutWith([&] { return session.Run({{"x", Ones()}}, {.timeout = kShort}).status(); },
                   {"did not end within 50ms: worker 1 (",
                    R"() is running node "Gate_1" (Gate). Meanwhile worker 0 is finished; )"
                    R"(worker 2 is waiting for "a\n\"b:0" from worker 1)"}));
  gate.Open();
  EXPECT_EQ(First(session.Run({{"x", Ones()}})), std::vector<float>(2, -1));
}

TEST(ThreadsDeadline, BlamesTheStepThatIsInTheWay) {
  const Gate gate;
  const Session session = LoadOn(Pipeline(gate), Cluster::InProcess(3, {.threads = 1,
                                                                        .peer_timeout = kPatience,
                                                                        .max_steps_in_flight = 1000,
                                                                        .kernels = TestKernels()})
                                                     .value());
  const Buffer held = session.RunAsync({{"x", Ones()}}).value()[0];
  ASSERT_TRUE(gate.AwaitArrival());
  EXPECT_TRUE(
      TimesOutWith([&] { return session.Run({{"x", Ones()}}, {.timeout = kShort}).status(); },
                   {"50ms: worker 1 (", "is running node \"Gate_1\" (Gate) for another step"}));
  EXPECT_TRUE(TimesOutWith(
      [&] { return session.Run({{"x", held}}, {.timeout = kShort}).status(); },
      {"nor did a step that it needs: worker 1 (", "is running node \"Gate_1\" (Gate). ",
       "worker 0 is waiting for input \"x\" from worker 2"}));
  gate.Open();
  EXPECT_OK(held.ready().Await());
}

TEST(ThreadsDeadline, SaysWhatKeepsAStepFromStarting) {
  const Gate gate;
  const Session session = LoadOn(Pipeline(gate), Cluster::InProcess(3, {.threads = 1,
                                                                        .peer_timeout = kPatience,
                                                                        .max_steps_in_flight = 1,
                                                                        .kernels = TestKernels()})
                                                     .value());
  const Buffer held = session.RunAsync({{"x", Ones()}}).value()[0];
  EXPECT_TRUE(
      TimesOutWith([&] { return session.RunAsync({{"x", Ones()}}, {.timeout = kShort}).status(); },
                   {"it never started", "in flight: worker 1 (", "is running node \"Gate_1\""}));
  gate.Open();
  EXPECT_OK(held.ready().Await());
}

TEST(ThreadsDeadline, SeesAKernelThatWasHandedToAnotherThread) {
  const Gate gate;
  GraphBuilder builder;
  const auto x = builder.Input("x", DType::kFloat32, {1, 2});
  builder.Output("slow", gate.Hold(builder, x, 0));
  builder.Output("quick", builder.Op("Neg", {x}));
  const Session session = LoadOn(
      builder,
      Cluster::InProcess(1, {.threads = 3, .peer_timeout = kPatience, .kernels = TestKernels()})
          .value());
  // Whether it is handed over depends on the other threads being idle by then.
  for (int i = 0; i < 3; ++i) {
    absl::Status late;
    ASSERT_TRUE(Eventually([&] {
      late = session.Run({{"x", Ones()}}, {.timeout = kShort}).status();
      return late.message().ends_with("is running node \"Gate_0\" (Gate)");
    })) << late;
  }
}

TEST(ThreadsDeadline, NamesTheWorkerThatIsStillLoading) {
  std::atomic<bool> may_load = false;
  const auto kernels =
      Scripted::Registry([&] { Eventually([&] { return may_load.load(); }); }, [] {});
  const Model model = Scripted::Model().Build(kernels).value();
  EXPECT_TRUE(TimesOutWith(
      [&] {
        may_load = false;
        const MortalCluster mortal(2, kernels);
        const absl::Cleanup let_go = [&] { may_load = true; };
        return Session::Create(model, mortal.cluster, {.load_timeout = 4 * kShort}).status();
      },
      {"loading the model did not end within 200ms: worker 1 (", ") is compiling its stage"}));
}

TEST(ThreadsLoss, NamesWhatEachOperationWasWaitingFor) {
  const Gate gate;
  MortalCluster mortal(3);
  const Session session = LoadOn(Pipeline(gate), mortal.cluster);
  const Buffer stored = mortal.cluster.TransferToServer(Ones(), 1).value();
  ASSERT_OK(stored.ready().Await());
  const Buffer y = session.RunAsync({{"x", Ones()}}).value()[0];
  ASSERT_TRUE(gate.AwaitArrival());
  const Future<Tensor> fetch = y.TransferFromServerAsync();
  // It needs the thread that the gate holds.
  const Buffer slice = stored.Slice({Buffer::Ellipsis(), Buffer::Range{.step = -1}}).value();

  mortal.workers[1].reset();
  EXPECT_FAILS(y.ready().Await(), "worker 1 (", "; step 1 was waiting for \"layer:0\" from it");
  EXPECT_FAILS(fetch.Await(), "worker 1 (", "; step 1 was waiting for \"layer:0\" from it");
  EXPECT_FAILS(slice.ready().Await(), "worker 1 (", "was waiting for it to slice a Buffer");
  EXPECT_FAILS(session.Run({{"x", Ones()}}), "worker 1 (", "; step 2 could not start");
  EXPECT_FAILS(stored.TransferFromServer(), "worker 1 (", "a transfer from a worker");
}

TEST(ThreadsLoss, NamesAnotherWorkerIfTheLostOneHadDoneItsPart) {
  const Gate gate;
  MortalCluster mortal(3);
  const Session session = LoadOn(Pipeline(gate), mortal.cluster);
  const Buffer y = session.RunAsync({{"x", Ones()}}).value()[0];
  ASSERT_TRUE(gate.AwaitArrival());
  // The slice takes worker 0's only thread, so by then the client has heard that its stage has run.
  const Buffer later = session.cluster().TransferToServer(Ones(), 0).value();
  ASSERT_OK(later.Slice({Buffer::Ellipsis(), Buffer::Range{.step = -1}}).value().ready().Await());
  mortal.workers[0].reset();
  EXPECT_FAILS(y.ready().Await(), "worker 0 (", "step 1 was waiting for \"layer:0\" from worker 1");
}

TEST(ThreadsLoss, NamesThePhaseOfALoad) {
  std::atomic<bool> is_loading = false;
  std::atomic<bool> may_load = false;
  const auto on_load = [&] {
    is_loading = true;
    Eventually([&] { return may_load.load(); });
  };
  const auto kernels = Scripted::Registry(on_load, [] {});
  MortalCluster mortal(2, kernels);
  const auto killer = std::async(std::launch::async, [&] {
    if (Eventually([&] { return is_loading.load(); })) mortal.workers[1].reset();
  });
  EXPECT_FAILS(Session::Create(Scripted::Model().Build(kernels).value(), mortal.cluster),
               "worker 1 (", "; loading the model was waiting for it to compile its stage");
  may_load = true;
}

TEST_P(ClusterTest, AFrozenWorkerIsBlamedAtADeadlineAndAKilledOneAtOnce) {
  if (!GetParam().processes) GTEST_SKIP() << "a thread cannot be frozen or killed";
  const Gate gate;
  const Cluster cluster = MakeCluster(3);
  const Session session = Load(Pipeline(gate), cluster);
  const int pid = StatsOf(cluster, 1).pid;
  const Buffer y = session.RunAsync({{"x", Ones()}}).value()[0];
  ASSERT_TRUE(gate.AwaitArrival());
  ASSERT_EQ(kill(pid, SIGSTOP), 0);
  EXPECT_TRUE(
      TimesOutWith([&] { return session.Run({{"x", Ones()}}, {.timeout = kShort}).status(); },
                   {"50ms: worker 1 (", ") is not answering. Meanwhile ",
                    "worker 2 is waiting for \"layer:0\" from worker 1"}));
  ASSERT_EQ(kill(pid, SIGKILL), 0);
  const absl::Status lost = y.ready().Await();
  EXPECT_TRUE(absl::IsUnavailable(lost)) << lost;
  EXPECT_FAILS(lost, "worker 1 (", "; step 1 was waiting for \"layer:0\" from ");
}

constexpr absl::Duration kPeerTimeout = absl::Seconds(1);

TEST(ThreadsBusyWorker, IsNotLostWhileAllItsThreadsComputeAndItLoads) {
  constexpr int kThreads = 2;
  std::atomic<bool> loads_slowly = false;
  std::atomic<int> busy_threads = 0;
  std::atomic<bool> may_end = false;
  const auto spin = [&] {
    ++busy_threads;
    while (!may_end) {
    }
  };
  const auto kernels = Scripted::Registry(
      [&] {
        if (loads_slowly) spin();
      },
      [&] { ParallelFor(0, kThreads, 1, [&](int64_t, int64_t) { spin(); }); });
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, Cluster::InProcess(2, {.threads = kThreads,
                                                                     .connect_timeout = kPatience,
                                                                     .peer_timeout = kPeerTimeout,
                                                                     .kernels = kernels}));
  const Model model = Scripted::Model().Build(kernels).value();
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(model, cluster));
  loads_slowly = true;
  const Buffer y = session.RunAsync({{"x", Ones()}}).value()[0];
  auto load =
      std::async(std::launch::async, [&] { return Session::Create(model, cluster).status(); });

  EXPECT_TRUE(Eventually([&] { return busy_threads == kThreads + 1; }));
  EXPECT_FALSE(y.ready().WaitFor(3 * kPeerTimeout));
  may_end = true;
  EXPECT_OK(y.TransferFromServer());
  EXPECT_OK(load.get());
}

TEST(ProcessesBusyWorker, IsNotLostWhileAKernelHoldsItsOnlyThread) {
  const Gate gate;
  ASSERT_OK_AND_ASSIGN(const Cluster cluster,
                       Cluster::Local(3, {.threads = 1,
                                          .connect_timeout = kPatience,
                                          .peer_timeout = 2 * kPeerTimeout,
                                          .worker_command = {"/proc/self/exe"}}));
  const Buffer y = LoadOn(Pipeline(gate), cluster).RunAsync({{"x", Ones()}}).value()[0];
  ASSERT_TRUE(gate.AwaitArrival());
  EXPECT_FALSE(y.ready().WaitFor(6 * kPeerTimeout));
  gate.Open();
  EXPECT_OK(y.TransferFromServer());
}

}  // namespace
}  // namespace weft::testing
