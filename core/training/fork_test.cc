// A forked child, with its parent's handles.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>

#include "core/session/tests/cluster_fixture.h"
#include "core/training/trainer_testing.h"

#define EXPECT_REFUSED(expression) EXPECT_FAILS(expression, "before the process forked")

namespace weft::testing {
namespace {

using Floats = std::vector<float>;

constexpr int64_t kLength = 100'000;  // Too much for an offer.

class ForkTest : public ClusterTest {
 protected:
  // Runs `work` in a child that then exits, and expects none of the child's checks to fail.
  static void InChild(absl::FunctionRef<void()> work) {
    std::fflush(nullptr);
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      alarm(absl::ToInt64Seconds(kPatience));
      work();
#ifdef __SANITIZE_ADDRESS__
      // What the child rightly leaves alone would be reported as leaks.
      std::fflush(nullptr);
      std::_Exit(HasFailure() ? 1 : 0);
#endif
      std::exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }

  static Model TwoStageModel() { return TwoStages().Build().value(); }

  const Feeds feeds_ = {{"x", Filled({kLength}, 1)}};
  const Floats result_ = Floats(kLength, 4);
};

INSTANTIATE_TEST_SUITE_P(Processes, ForkTest,
                         ::testing::Values(ClusterKind{true, "shm"}, ClusterKind{true, "tcp"},
                                           ClusterKind{true, "grpc"}),
                         ::testing::PrintToStringParamName());

TEST_P(ForkTest, AChildCannotUseOrEndAClusterWithAStepInFlight) {
  const Gate gate;
  const Cancellation cancellation;
  std::optional<Cluster> cluster = MakeCluster(2);
  std::optional<Session> session = Load(TwoStages(&gate), *cluster);
  std::vector<Buffer> buffers = session->RunAsync(feeds_, {.cancellation = cancellation}).value();
  buffers.push_back(cluster->TransferToServer(Filled({kLength}, 7)).value());
  ASSERT_OK(buffers[1].ready().Await());
  const Future<Tensor> fetch = buffers[0].TransferFromServerAsync();
  ASSERT_TRUE(gate.AwaitArrival());

  InChild([&] {
    EXPECT_REFUSED(cluster->Stats());
    EXPECT_REFUSED(cluster->TransferToServer(Filled({1}, 0)));
    EXPECT_REFUSED(Session::Create(TwoStageModel(), *cluster));
    EXPECT_REFUSED(session->Run(feeds_));
    EXPECT_REFUSED(session->RunAsync(feeds_));
    EXPECT_REFUSED(session->edge_stats());
    for (const Buffer& buffer : buffers) {
      EXPECT_REFUSED(buffer.ready().Await());
      EXPECT_REFUSED(buffer.dtype());
      EXPECT_REFUSED(buffer.shape());
      EXPECT_REFUSED(buffer.Slice({0}));
      EXPECT_REFUSED(buffer.TransferFromServer());
    }
    EXPECT_TRUE(fetch.WaitFor(absl::InfiniteDuration()));
    EXPECT_REFUSED(fetch.Await());
    cancellation.Cancel();
    cluster->Close();
    buffers.clear();
    session.reset();
    cluster.reset();
  });

  gate.Open();
  ASSERT_OK_AND_ASSIGN(const Tensor fetched, fetch.Await());
  EXPECT_EQ(fetched.ToVector<float>(), result_);
  EXPECT_EQ(Fetch(buffers[1]), Floats(kLength, 7));
  EXPECT_EQ(First(session->Run(feeds_)), result_);
}

TEST_P(ForkTest, AChildCannotUseOrEndTraining) {
  const Model net = Net({.stages = {0, 1, 1}});
  const Examples batch = MakeExamples({4}, Loss::kMse, 1);
  const Feeds feeds = {{"x", batch.feeds.at("x")}};
  const std::string folder = ::testing::TempDir() + "forked";
  const Cluster cluster = MakeCluster(2);
  std::optional<Trainer> trainer = Trainer::Create(net, cluster).value();
  std::optional<ParallelExecutor> executor = ParallelExecutor::Create(Net(), cluster).value();
  std::optional<Session> session = autograd::CreateSession(net, cluster).value();
  std::optional<autograd::Context> context(std::in_place);
  std::optional<autograd::Context::Scope> scope(*context);
  const std::vector<Buffer> roots = session->RunAsync(feeds).value();
  scope.reset();

  InChild([&] {
    EXPECT_REFUSED(Trainer::Create(net, cluster));
    EXPECT_REFUSED(trainer->Step(batch.feeds, batch.labels));
    EXPECT_REFUSED(trainer->Evaluate(batch.feeds, batch.labels));
    EXPECT_REFUSED(trainer->Gradients(batch.feeds, batch.labels));
    EXPECT_REFUSED(trainer->SetLearningRate(1));
    EXPECT_REFUSED(trainer->Parameters());
    EXPECT_REFUSED(trainer->Export(folder + ".onnx"));
    EXPECT_REFUSED(trainer->SaveCheckpoint(folder));
    EXPECT_REFUSED(trainer->LoadCheckpoint(folder));
    EXPECT_REFUSED(executor->Run(batch.feeds));
    EXPECT_REFUSED(context->Backward(roots, {batch.labels}));
    EXPECT_REFUSED(context->Gradients(*session));
    EXPECT_REFUSED(autograd::Context().Gradients(*session));
    context->Release();
    context.reset();
    session.reset();
    executor.reset();
    trainer.reset();
  });

  EXPECT_OK(context->Backward(roots, {batch.labels}));
  ASSERT_OK_AND_ASSIGN(const auto gradients, context->Gradients(*session));
  EXPECT_EQ(gradients.size(), 4);
  EXPECT_OK(executor->Run(batch.feeds));
  Reference reference({});
  ExpectTrainsAs(*trainer, reference, {5});
}

TEST_P(ForkTest, AChildCannotUseOrEndAGroupWithOperationsPending) {
  const GroupOptions options = {.transports = {GetParam().transport}, .peer_timeout = kPatience};
  std::vector<Group> ranks = Group::Local(2, options).value();
  ranks.push_back(ranks[0].Subgroup({0, 1}).value());
  const Future<Tensor> received = ranks[0].RecvAsync(1);
  const Future<> barrier = ranks[2].Barrier();

  InChild([&] {
    const Tensor x = Filled({2}, 1);
    for (const Group& rank : {ranks[0], ranks[2]}) {
      EXPECT_REFUSED(rank.Send(x, 1));
      EXPECT_REFUSED(rank.SendAsync(x, 1).Await());
      EXPECT_REFUSED(rank.Recv(1));
      EXPECT_REFUSED(rank.RecvAsync(1).Await());
      EXPECT_REFUSED(rank.AllReduce(x).Await());
      EXPECT_REFUSED(rank.AllGather(x).Await());
      EXPECT_REFUSED(rank.Barrier().Await());
      EXPECT_REFUSED(rank.Subgroup({0}));
      EXPECT_REFUSED(Session::Create(TwoStageModel(), {.group = rank}));
      rank.Close();
    }
    EXPECT_REFUSED(received.Await());
    EXPECT_REFUSED(AllOf({barrier}).Await());
    ranks.clear();
  });

  ASSERT_OK(ranks[1].Send(Filled({kLength}, 4), 0));
  ASSERT_OK_AND_ASSIGN(const Tensor tensor, received.Await());
  EXPECT_EQ(tensor.ToVector<float>(), result_);
  ASSERT_OK_AND_ASSIGN(const Group other, ranks[1].Subgroup({0, 1}));
  EXPECT_OK(AllOf({barrier, other.Barrier()}).Await());
}

TEST_P(ForkTest, AChildCannotUseOrEndAWorker) {
  std::unique_ptr<Worker> workers[] = {Worker::Start({.threads = 1}).value(),
                                       Worker::Start({.threads = 1}).value()};
  const std::vector<std::string> addresses = {workers[0]->address(), workers[1]->address()};
  const ClusterOptions options = {.transports = {GetParam().transport},
                                  .connect_timeout = kPatience,
                                  .peer_timeout = kPatience};
  const Session session = Load(TwoStages(), Cluster::Connect(addresses, options).value());

  InChild([&] {
    EXPECT_REFUSED(workers[0]->AllowModelRoot(::testing::TempDir()));
    for (std::unique_ptr<Worker>& worker : workers) worker.reset();
    // These would be the child's own, but gRPC's threads and its epoll set are the parent's.
    EXPECT_REFUSED(Worker::Start({}));
    EXPECT_REFUSED(Cluster::Connect(addresses, options));
    EXPECT_REFUSED(Group::Local(2, {.transports = {"grpc"}}));
    EXPECT_EQ(First(Load(TwoStages(), Cluster::InProcess(2).value()).Run(feeds_)), result_);
  });

  EXPECT_EQ(First(session.Run(feeds_)), result_);
  EXPECT_OK(Cluster::Connect(addresses, options));
}

}  // namespace
}  // namespace weft::testing
