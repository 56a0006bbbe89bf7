// How contexts begin, stay apart, and end.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <set>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "core/training/autograd/once_map.h"
#include "core/training/autograd/test_models.h"
#include "core/training/worker_state.h"

namespace weft::testing {
namespace {

using autograd::Context;

constexpr int kThreads = 8;

// A sanitizer's allocator keeps what is freed, so the size of the process says nothing.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kKeepsFreedMemory = true;
#else
constexpr bool kKeepsFreedMemory = false;
#endif

void OnEachThread(absl::FunctionRef<void(int)> work) {
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) threads.emplace_back(work, i);
}

TEST(ThreadsContextTest, ScopesNestAndBelongToTheirThread) {
  const Context outer;
  const Context inner;
  EXPECT_FALSE(Context::Current());
  auto first = std::make_unique<Context::Scope>(outer);
  {
    const Context::Scope second(inner);
    EXPECT_EQ(Context::Current().value_or(outer).id(), inner.id());
    std::thread([] { EXPECT_FALSE(Context::Current()); }).join();
  }
  EXPECT_EQ(Context::Current().value_or(inner).id(), outer.id());
  std::thread([&] { first.reset(); }).join();
  EXPECT_FALSE(Context::Current());
}

TEST(ThreadsContextTest, IdsDiffer) {
  std::array<std::vector<uint64_t>, kThreads> ids;
  OnEachThread([&](int thread) {
    for (int i = 0; i < 1000; ++i) ids[thread].push_back(Context().id());
  });
  std::set<uint64_t> all;
  for (const auto& some : ids) all.insert(some.begin(), some.end());
  EXPECT_EQ(all.size(), kThreads * 1000);
}

// With one shard, a release that held any lock would hold up every other context.
TEST(ThreadsContextTest, AWorkerCreatesContextsWhileItsReleaseOfOneIsStuck) {
  internal::WorkerContext::Census census = 0;
  internal::ContextTable table(census, /*shards=*/1);
  Promise<> stuck;
  Promise<> freed;
  const Future<> is_stuck = stuck.future();
  const float element = 0;
  const auto hang = [&, until = freed.future()] {
    stuck.Set(absl::OkStatus());
    EXPECT_TRUE(until.WaitFor(kPatience));
  };
  table.Enter({.context = 1})
      .context->sums()
      .PutOrTake("w", Tensor(DType::kFloat32, {},
                             WrapStorage(&element, 4, Storage::Access::kReadOnly, hang)));
  const std::jthread releaser([&] { table.Release(1); });
  ASSERT_TRUE(is_stuck.WaitFor(kPatience));
  OnEachThread([&](int thread) { table.Enter({.context = uint64_t{2} + thread}); });
  EXPECT_EQ(census, kThreads);
  freed.Set(absl::OkStatus());
}

TEST_P(ClusterTest, PassesRunWhileAReleaseWaitsForAFrozenWorker) {
  if (!GetParam().processes) GTEST_SKIP() << "a thread cannot be frozen";
  const Cluster cluster = MakeCluster(2);
  const Session near = TrainableOn(0, Diagonal(2, 3), cluster);
  const Session far = TrainableOn(1, Diagonal(2, 3), cluster);
  const auto pass = [&](int thread) {
    const auto scale = static_cast<float>(thread);
    const Context context;
    ASSERT_OK(context.Backward({Record(context, near, Row({1, 2}))}, {Row({scale, 0})}));
    EXPECT_EQ(GradientsOf(context, near), (NamedFloats{{"w", {scale, 0, 2 * scale, 0}}}));
  };
  pass(0);  // Loading a program takes every worker.
  const Context held;
  ASSERT_OK(Record(held, far, Row({1, 2})).ready().Await());
  const WorkerStats frozen = StatsOf(cluster, 1);
  ASSERT_EQ(frozen.contexts, 1);
  {
    ASSERT_EQ(kill(frozen.pid, SIGSTOP), 0);
    const absl::Cleanup thaw = [&] { kill(frozen.pid, SIGCONT); };
    held.Release();
    OnEachThread(pass);
  }
  EXPECT_TRUE(NothingIsLeft(cluster));
}

TEST_P(ClusterTest, EightThreadsGetTheGradientsThatTheyWouldGetAlone) {
  const Cluster cluster = MakeCluster(2, {.threads = 2});
  const Session trunk = Trainable(Perceptron(16), cluster);
  const Session head = TrainableOn(0, Perceptron(16), cluster);
  const auto pass = [&](int seed) {
    const Context context;
    const Buffer hidden = Record(context, trunk, Record(context, trunk, Noise({4, 16}, seed)));
    EXPECT_OK(context.Backward({Record(context, head, hidden), hidden},
                               {Noise({4, 16}, seed + 100), Noise({4, 16}, seed + 200)}));
    return std::pair(GradientsOf(context, trunk), GradientsOf(context, head));
  };
  // The threads come first, so that they also race to load the programs.
  std::array<std::vector<std::pair<NamedFloats, NamedFloats>>, kThreads> together;
  OnEachThread([&](int thread) {
    for (int i = 0; i < 10; ++i) together[thread].push_back(pass(thread));
  });
  for (int thread = 0; thread < kThreads; ++thread) {
    const auto alone = pass(thread);
    EXPECT_EQ(alone.first.size(), 2);
    for (const auto& gradients : together[thread]) EXPECT_EQ(gradients, alone);
  }
  EXPECT_NE(together[0][0], together[1][0]);
  EXPECT_TRUE(NothingIsLeft(cluster));
}

TEST_P(ClusterTest, ThreadsMayShareAContext) {
  const Session session = Trainable(Diagonal(2, 3), MakeCluster(1, {.threads = 2}));
  const Context context;
  OnEachThread([&](int) {
    EXPECT_OK(context.Backward({Record(context, session, Row({1, 2}))}, {Row({1, 1})}));
    EXPECT_EQ(GradientsOf(context, session).size(), 1);
  });
  EXPECT_EQ(GradientsOf(context, session), (NamedFloats{{"w", {8, 8, 16, 16}}}));
}

TEST_P(ClusterTest, BackwardFreesActivationsAndReleaseFreesTheRest) {
  const Cluster cluster = MakeCluster(1);
  const Session session = Trainable(Perceptron(16), cluster);
  const auto held = [&, idle = StatsOf(cluster, 0).bytes_in_use] {
    return StatsOf(cluster, 0).bytes_in_use - idle;
  };
  const Tensor x = Noise({4096, 16}, 1);
  const Context context;
  {
    const Buffer y = Record(context, session, x);
    ASSERT_OK(y.ready().Await());
    EXPECT_GE(held(), 3 * x.byte_size());
    ASSERT_OK(context.Backward({y}, {x}));
  }
  EXPECT_TRUE(Eventually([&] { return held() < x.byte_size() / 10; }));
  EXPECT_GT(held(), 0);
  EXPECT_EQ(StatsOf(cluster, 0).contexts, 1);

  context.Release();
  EXPECT_TRUE(NothingIsLeft(cluster));
  EXPECT_EQ(held(), 0);
  const Context::Scope scope(context);
  EXPECT_FAILS(session.RunAsync({{"x", x}}), "released");
  EXPECT_FAILS(context.Backward({}, {}), "released");
  EXPECT_FAILS(context.Gradients(session), "released");
}

TEST_P(ClusterTest, TenThousandPassesLeaveNothingBehind) {
  const Cluster cluster = MakeCluster(2);
  const Session session = Trainable(Perceptron(8), cluster);
  const Session frozen = Trainable(Perceptron(8), cluster, {.freeze = {"*"}});
  const Tensor x = Noise({2, 8}, 1);
  const auto run = [&](int passes) {
    OnEachThread([&](int) {
      for (int i = 0; i < passes / kThreads; ++i) {
        const Context context;
        const Buffer y = Record(context, i % 4 == 0 ? frozen : session, x);
        if (i % 4 == 1) continue;  // Abandoned, perhaps while it runs.
        ASSERT_OK(context.Backward({y}, {x}));
      }
    });
    EXPECT_TRUE(NothingIsLeft(cluster));
  };
  const std::vector<WorkerStats> idle = cluster.Stats().value();
  run(2000);
  const std::vector<WorkerStats> warm = cluster.Stats().value();
  run(8000);
  for (int worker = 0; worker < 2; ++worker) {
    EXPECT_TRUE(Eventually(
        [&] { return StatsOf(cluster, worker).bytes_in_use == idle[worker].bytes_in_use; }));
    if (kKeepsFreedMemory) continue;
    EXPECT_LT(StatsOf(cluster, worker).rss_bytes, warm[worker].rss_bytes + (4 << 20));
  }
}

constexpr char kAddressVariable[] = "WEFT_TEST_WORKER";

// Only the next test runs this, as a process of its own.
TEST(ClientTest, DISABLED_HoldsThreeContexts) {
  const char* address = std::getenv(kAddressVariable);
  ASSERT_NE(address, nullptr);
  const Session session = Trainable(Perceptron(64), Cluster::Connect({address}).value());
  const std::array<Context, 3> contexts;
  for (const Context& context : contexts) Record(context, session, Noise({64, 64}, 1));
  absl::SleepFor(kPatience);
}

TEST(ClientTest, TheContextsOfAKilledClientAreReleased) {
  ASSERT_OK_AND_ASSIGN(const auto worker, Worker::Start({.threads = 1}));
  ASSERT_OK_AND_ASSIGN(const Cluster observer,
                       Cluster::Connect({worker->address()}, {.peer_timeout = kPatience}));
  const auto stats = [&] { return observer.Stats().value().at(0); };

  std::string setting = absl::StrCat(kAddressVariable, "=", worker->address());
  std::vector<char*> environment = {setting.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);
  std::string program = "/proc/self/exe";
  std::string filter = "--gtest_filter=*HoldsThreeContexts";
  std::string disabled = "--gtest_also_run_disabled_tests";
  const std::array<char*, 4> arguments = {program.data(), filter.data(), disabled.data(), nullptr};
  pid_t client = 0;
  ASSERT_EQ(
      posix_spawn(&client, program.c_str(), nullptr, nullptr, arguments.data(), environment.data()),
      0);
  EXPECT_TRUE(Eventually([&] { return stats().contexts == 3; }));
  EXPECT_GT(stats().bytes_in_use, 0);
  kill(client, SIGKILL);
  waitpid(client, nullptr, 0);
  EXPECT_TRUE(Eventually([&] { return stats().contexts == 0 && stats().bytes_in_use == 0; }));
}

TEST(OnceMapTest, OneThreadsFailureIsNotAnothers) {
  internal::OnceMap<int, int> map;
  std::thread other;
  const auto interrupted = [&]() -> absl::StatusOr<int> {
    other = std::thread([&] { EXPECT_EQ(map.Get(0, [] { return 7; }).value_or(0), 7); });
    absl::SleepFor(absl::Milliseconds(100));  // For it to start waiting.
    return absl::CancelledError("the wait was interrupted");
  };
  EXPECT_TRUE(absl::IsCancelled(map.Get(0, interrupted).status()));
  other.join();
  EXPECT_EQ(map.Get(0, [] { return 8; }).value(), 7);
}

}  // namespace
}  // namespace weft::testing
