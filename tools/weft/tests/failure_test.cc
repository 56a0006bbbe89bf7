// Workers and clients that freeze, die and come back, as real processes.

#include <unistd.h>

#include <csignal>
#include <optional>

#include "tools/weft/tests/models.h"
#include "tools/weft/tests/process.h"

namespace weft::testing {
namespace {

class FailureTest : public ::testing::TestWithParam<std::string> {
 protected:
  ClusterOptions Options() const {
    return {.transports = {GetParam()}, .threads = 1, .connect_timeout = kPatience};
  }

  // Starts two workers, and connects this process to them.
  absl::StatusOr<Cluster> StartWorkers() {
    for (std::optional<WorkerProcess>& worker : workers_) worker.emplace(root_);
    return Cluster::Connect({workers_[0]->address(), workers_[1]->address()}, Options());
  }

  // Another client of those workers, which runs steps until it is killed.
  Words EndlessClient() const {
    return {"run",         path_,
            "--input",     folder_ / "x.npy",
            "--repeat",    "1000000000",
            "--transport", GetParam(),
            "--cluster",   workers_[0]->address() + "," + workers_[1]->address()};
  }

  // Each step has an input of its own, so that a result cannot pass for another step's.
  absl::Status Step(const Session& session) {
    const int seed = ++steps_;
    WEFT_ASSIGN_OR_RETURN(const auto outputs, session.Run({{"x", rotation_.Input(seed)}}));
    EXPECT_TRUE(rotation_.IsRight(outputs[0], seed));
    return absl::OkStatus();
  }

  // Signals `pid` with steps in flight, and returns the first error. Steps that end are right.
  absl::Status SignalMidStep(const Session& session, pid_t pid, int signal) {
    std::vector<Buffer> results;
    for (int seed = 0; seed < 8; ++seed) {
      WEFT_ASSIGN_OR_RETURN(const auto outputs, session.RunAsync({{"x", rotation_.Input(seed)}}));
      results.push_back(outputs[0]);
    }
    kill(pid, signal);
    for (int seed = 0; seed < 8; ++seed) {
      const Future<Tensor> result = results[seed].TransferFromServerAsync();
      if (!result.WaitFor(kPatience)) return absl::OkStatus();
      WEFT_ASSIGN_OR_RETURN(const Tensor y, result.Await());
      EXPECT_TRUE(rotation_.IsRight(y, seed));
    }
    absl::Status status;
    Eventually([&] { return !(status = Step(session)).ok(); });
    return status;
  }

  // Whether `condition` comes to hold for the statistics of both workers.
  static bool BothWorkers(const Cluster& cluster,
                          absl::FunctionRef<bool(int worker, const WorkerStats&)> condition) {
    return Eventually([&] {
      const auto stats = cluster.Stats();
      return stats.ok() && condition(0, (*stats)[0]) && condition(1, (*stats)[1]);
    });
  }

  const TempFolder folder_;
  const RotationModel rotation_ = {.width = 1024, .layers = 2, .batch = 32};
  const std::string path_ = rotation_.Write(folder_.path());
  const Model model_ = Model::Load(path_).value();
  const Words root_ = {"--model-root", folder_.path()};
  std::optional<WorkerProcess> workers_[2];
  int steps_ = 0;
};

INSTANTIATE_TEST_SUITE_P(All, FailureTest, ::testing::Values("shm", "tcp", "grpc"),
                         [](const auto& info) { return info.param; });

TEST_P(FailureTest, AFrozenWorkerIsNamedAndServesAgainOnceThawed) {
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, StartWorkers());
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(model_, cluster));
  EXPECT_FAILS(SignalMidStep(session, workers_[1]->pid(), SIGSTOP), "worker 1",
               workers_[1]->address());

  kill(workers_[1]->pid(), SIGCONT);
  ASSERT_OK_AND_ASSIGN(const Session next, Session::Create(model_, cluster));
  EXPECT_OK(Step(next));
}

TEST_P(FailureTest, AWorkerThatRestartsOnItsOldPortServesANewSession) {
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, StartWorkers());
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(model_, cluster));
  const std::string address = workers_[1]->address();
  EXPECT_FAILS(SignalMidStep(session, workers_[1]->pid(), SIGKILL), "worker 1", address);

  workers_[1].emplace(root_ + Words{"--listen", address});
  EXPECT_FAILS(Step(session), "worker 1");
  ASSERT_OK_AND_ASSIGN(const Session next, Session::Create(model_, cluster));
  EXPECT_OK(Step(next));
}

TEST_P(FailureTest, KilledWorkersLeaveNothingBehind) {
  // The libraries keep a few descriptors from their first use on.
  ASSERT_OK(Cluster::Local(2, Options()));
  const int descriptors = CountDescriptors(getpid());
  {
    ASSERT_OK_AND_ASSIGN(const Cluster cluster, Cluster::Local(2, Options()));
    for (int round = 0; round < 20; ++round) {
      ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(model_, cluster));
      ASSERT_OK(Step(session));
      ASSERT_OK_AND_ASSIGN(const auto stats, cluster.Stats());
      EXPECT_EQ(ChildrenOf(getpid()).size(), 2);
      const WorkerStats& victim = stats[round % 2];
      EXPECT_EQ(victim.weight_bytes_streamed, 0);  // A replacement may read the model's folder too.
      EXPECT_EQ(NamedResources(victim.pid), Words{});
      EXPECT_FAILS(SignalMidStep(session, victim.pid, SIGKILL), victim.address);
    }
  }
  EXPECT_TRUE(Eventually([] { return ChildrenOf(getpid()).empty(); }));
  EXPECT_TRUE(Eventually([&] { return CountDescriptors(getpid()) <= descriptors; }))
      << CountDescriptors(getpid()) << " descriptors, up from " << descriptors;
}

TEST_P(FailureTest, KilledClientsCostAWorkerNothing) {
  ASSERT_OK_AND_ASSIGN(const Cluster observer, StartWorkers());
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(model_, observer));
  ASSERT_OK(Step(session));
  ASSERT_TRUE(
      BothWorkers(observer, [](int, const auto& now) { return now.resident_buffers == 0; }));
  ASSERT_OK_AND_ASSIGN(const auto before, observer.Stats());

  const uint64_t share = rotation_.weight_bytes() / 2;
  const auto has_loaded = [&](int worker, const WorkerStats& now) {
    return now.bytes_in_use > before[worker].bytes_in_use + (share / 2);
  };
  const auto has_recovered = [&](int worker, const WorkerStats& now) {
    return now.bytes_in_use <= before[worker].bytes_in_use &&
           now.descriptors <= before[worker].descriptors;
  };
  constexpr int kClients = 50;
  for (int round = 0; round < kClients; ++round) {
    Process client(EndlessClient());
    ASSERT_TRUE(BothWorkers(observer, has_loaded)) << client.Wait(absl::ZeroDuration()).err;
    kill(client.pid(), SIGKILL);
    ASSERT_TRUE(BothWorkers(observer, has_recovered)) << "after client " << round;
  }
  ASSERT_OK_AND_ASSIGN(const auto after, observer.Stats());
  for (int worker = 0; worker < 2; ++worker) {
    // Allocators keep some, but nothing like each client's weights.
    EXPECT_LT(after[worker].rss_bytes, before[worker].rss_bytes + (kClients * share / 8));
  }
  EXPECT_OK(Step(session));
}

TEST_P(FailureTest, KillingOneClientLeavesAnothersStepsRight) {
  ASSERT_OK_AND_ASSIGN(const Cluster cluster, StartWorkers());
  ASSERT_OK_AND_ASSIGN(const Session session, Session::Create(model_, cluster));
  for (int round = 0; round < 3; ++round) {
    // While this client rests, the last stage is busy only if the other's steps are flowing.
    const absl::Duration idle = CpuTime(workers_[1]->pid());
    Process other(EndlessClient());
    ASSERT_TRUE(
        Eventually([&] { return CpuTime(workers_[1]->pid()) > idle + absl::Milliseconds(200); }));

    std::vector<Buffer> results;
    for (int seed = 0; seed < 48; ++seed) {
      if (seed == 24) kill(other.pid(), SIGKILL);
      ASSERT_OK_AND_ASSIGN(const auto outputs, session.RunAsync({{"x", rotation_.Input(seed)}}));
      results.push_back(outputs[0]);
    }
    for (int seed = 0; seed < 48; ++seed) {
      ASSERT_OK_AND_ASSIGN(const Tensor y, results[seed].TransferFromServer());
      EXPECT_TRUE(rotation_.IsRight(y, seed));
    }
    EXPECT_EQ(other.Wait().status, -SIGKILL);
    EXPECT_OK(Step(session));
  }
}

}  // namespace
}  // namespace weft::testing
