// What a worker says of itself, to its own program and to an observer.

#include <unistd.h>

#include <atomic>
#include <thread>

#include "absl/strings/match.h"
#include "core/base/units.h"
#include "core/session/server/snapshot_codec.h"
#include "core/session/server/step_counter.h"
#include "core/session/status/test_workers.h"

namespace weft::testing {
namespace {

using internal::ClientSnapshot;
using internal::SnapshotOf;
using internal::WorkerSnapshot;
using Strings = std::vector<std::string>;

Strings StatesOf(const WorkerSnapshot& worker) {
  Strings states;
  for (const ClientSnapshot& client : worker.clients) {
    for (const auto& operation : client.operations) states.push_back(operation.state);
  }
  return states;
}

TEST(ThreadsSnapshot, SaysWhatEachClientsStepsRunOrAwaitWhileTheOnlyThreadIsStuck) {
  const Gate gate;
  TestWorkers workers(2, 64 * kMiB);
  ASSERT_OK_AND_ASSIGN(const Session stuck,
                       Session::Create(Pipeline(2, &gate, "a\n\"b"), workers.Connect().value()));
  ASSERT_OK_AND_ASSIGN(const Session behind,
                       Session::Create(Pipeline(2), workers.Connect().value()));
  ASSERT_OK_AND_ASSIGN(const auto first, stuck.RunAsync({{"x", Ones()}}));
  ASSERT_TRUE(gate.AwaitArrival());
  ASSERT_OK_AND_ASSIGN(const auto second, behind.RunAsync({{"x", Ones()}}));

  const Strings busy = {R"(running node "Gate_0" (Gate))",
                        "waiting for a thread, an earlier step, a copy or its GPU"};
  const Strings waiting = {R"(waiting for "a\n\"b:0" from worker 0)",
                           R"(waiting for "hidden:0" from worker 0)"};
  Eventually([&] {
    return StatesOf(SnapshotOf(workers[0])) == busy && StatesOf(SnapshotOf(workers[1])) == waiting;
  });
  const auto seen = workers.Survey();
  const WorkerSnapshot& head = seen[0].snapshot.value();
  const WorkerSnapshot& tail = seen[1].snapshot.value();
  ASSERT_EQ(StatesOf(head), busy);
  ASSERT_EQ(StatesOf(tail), waiting);
  EXPECT_EQ(head.steps_in_flight, 2);
  EXPECT_EQ(head.models, 2);
  EXPECT_EQ(head.memory_limit, 64 * kMiB);
  EXPECT_EQ(head.clients_served, 2) << "an observer is no client";
  EXPECT_EQ(head.clients[0].id, tail.clients[0].id);
  EXPECT_NE(head.clients[0].id, head.clients[1].id);
  EXPECT_EQ(tail.clients[0].rank, 1);
  EXPECT_TRUE(absl::StrContains(head.clients[0].name, absl::StrCat("(pid ", getpid(), " on ")));
  EXPECT_GT(head.clients[0].operations[0].age, absl::ZeroDuration());
  EXPECT_LT(head.clients[0].operations[0].age, head.clients[0].age);

  gate.Open();
  EXPECT_OK(first[0].TransferFromServer());
  EXPECT_OK(second[0].TransferFromServer());
  EXPECT_EQ(SnapshotOf(workers[1]).steps_in_flight, 0);
}

TEST(ThreadsSnapshot, KeepsTheTotalsOfClientsThatHaveLeft) {
  TestWorkers workers(2);
  constexpr int kClients = 3;
  const Tensor x = Tensor::Of<float>({1024}, std::vector<float>(1024, 1));
  for (int i = 0; i < kClients; ++i) {
    ASSERT_OK_AND_ASSIGN(const Session session,
                         Session::Create(Pipeline(2), workers.Connect().value()));
    ASSERT_OK(session.Run({{"x", x}}));
    if (i == 0) SnapshotOf(workers[0]);  // What this counts must not count again.
  }
  ASSERT_TRUE(Eventually([&] { return SnapshotOf(workers[0]).clients.empty(); }));
  const WorkerSnapshot worker = workers.Survey()[0].snapshot.value();
  EXPECT_EQ(worker.clients_served, kClients);
  EXPECT_EQ(worker.models, 0);
  EXPECT_EQ(worker.steps.succeeded, kClients);
  EXPECT_EQ(worker.steps.failed, 0);
  EXPECT_GT(worker.steps.time, absl::ZeroDuration());
  ASSERT_EQ(worker.traffic.size(), 1);
  EXPECT_EQ(worker.traffic.at("inproc").sent, kClients * 4096);
  EXPECT_EQ(worker.traffic.at("inproc").received, kClients * 4096);
}

TEST(ThreadsSnapshot, CountsACancelledStepAsFailed) {
  const Gate gate;
  TestWorkers workers(1);
  ASSERT_OK_AND_ASSIGN(const Session session,
                       Session::Create(Pipeline(1, &gate), workers.Connect().value()));
  const Cancellation stop;
  ASSERT_OK(session.RunAsync({{"x", Ones()}}, {.cancellation = stop}));
  ASSERT_TRUE(gate.AwaitArrival());
  stop.Cancel();
  EXPECT_TRUE(Eventually([&] { return SnapshotOf(workers[0]).steps.failed == 1; }));
  EXPECT_TRUE(Eventually([&] { return StatesOf(SnapshotOf(workers[0])).empty(); }));
  EXPECT_EQ(SnapshotOf(workers[0]).steps.succeeded, 0);
}

TEST(ThreadsSnapshot, GivesTheReasonThatATransportWasLeftAndKeepsItsBytes) {
  TestWorkers workers(1);
  ASSERT_OK_AND_ASSIGN(
      const Session session,
      Session::Create(Pipeline(1), workers.Connect({.transports = {"fragile", "inproc"}}).value()));
  ASSERT_OK(session.Run({{"x", Ones()}}));
  EXPECT_EQ(SnapshotOf(workers[0]).traffic.at("fragile").sent, 8);
  workers.fragile().Break(comm::FragileTransport::Way::kReportedByBoth);
  ASSERT_OK(session.Run({{"x", Ones()}}));

  const WorkerSnapshot worker = workers.Survey()[0].snapshot.value();
  EXPECT_EQ(worker.traffic.at("fragile").sent, 8);
  EXPECT_EQ(worker.traffic.at("inproc").sent, 8);
  EXPECT_EQ(worker.clients.at(0).transports, (Strings{"fragile", "inproc"}));
  const ClientSnapshot::Peer& peer = worker.clients.at(0).peers.at(0);
  EXPECT_EQ(peer.transport, "inproc");
  EXPECT_TRUE(absl::StrContains(peer.rejected.at(0), comm::FragileTransport::kReason));
}

TEST(ThreadsSnapshot, NoTotalFallsWhileClientsComeAndGo) {
  TestWorkers workers(2);
  std::atomic<bool> is_over = false;
  const auto watch = [&](absl::FunctionRef<WorkerSnapshot()> take) {
    for (WorkerSnapshot last; !is_over;) {
      WorkerSnapshot now = take();
      EXPECT_GE(now.clients_served, last.clients_served);
      EXPECT_GE(now.steps.succeeded, last.steps.succeeded);
      EXPECT_GE(now.traffic["inproc"].sent, last.traffic["inproc"].sent);
      last = std::move(now);
    }
  };
  std::thread within([&] { watch([&] { return SnapshotOf(workers[0]); }); });
  std::thread observer([&] { watch([&] { return workers.Survey()[0].snapshot.value(); }); });
  for (int client = 0; client < 10; ++client) {
    const Session session = Session::Create(Pipeline(2), workers.Connect().value()).value();
    for (int step = 0; step < 10; ++step) EXPECT_OK(session.Run({{"x", Ones()}}));
  }
  is_over = true;
  within.join();
  observer.join();
  EXPECT_EQ(SnapshotOf(workers[0]).traffic.at("inproc").sent, 100 * 8);
}

TEST(ThreadsSnapshot, ListsOnlyTheOldestOperations) {
  constexpr int kSteps = ClientSnapshot::kMaxOperations + 10;
  const Gate gate;
  TestWorkers workers(1);
  ASSERT_OK_AND_ASSIGN(const Session session,
                       Session::Create(Pipeline(1, &gate),
                                       workers.Connect({.max_steps_in_flight = kSteps}).value()));
  for (int i = 0; i < kSteps; ++i) {
    ASSERT_OK(session.RunAsync({{"x", Ones()}}));
    ASSERT_TRUE(gate.AwaitArrival());
  }
  ASSERT_TRUE(Eventually([&] { return SnapshotOf(workers[0]).steps_in_flight == kSteps; }));
  const Strings states = StatesOf(SnapshotOf(workers[0]));
  ASSERT_EQ(states.size(), ClientSnapshot::kMaxOperations);
  EXPECT_TRUE(states[0].starts_with("running")) << states[0];
}

TEST(ThreadsSnapshot, PutsAStepInTheFirstBucketThatHoldsIt) {
  using std::chrono::microseconds;
  internal::StepCounter counter;
  for (const int time : {0, 100, 101, 2'000'000'000}) counter.AddSuccess(microseconds(time));
  const internal::StepTotals totals = counter.totals();
  EXPECT_EQ(totals.buckets[0], 2);
  EXPECT_EQ(totals.buckets[1], 1);
  EXPECT_EQ(totals.buckets.back(), 1);
  EXPECT_EQ(totals.time, absl::Microseconds(2'000'000'201));
}

TEST(ThreadsSnapshot, RefusesAnAnswerWhoseRanksAreNobodys) {
  const auto decode = [](int rank, int peer) {
    const ClientSnapshot client{.workers = {"a", "b"}, .rank = rank, .peers = {{.rank = peer}}};
    return internal::DecodeSnapshot(internal::EncodeSnapshot({.clients = {client}}));
  };
  EXPECT_OK(decode(1, 2));
  EXPECT_FAILS(decode(2, 0), "malformed");
  EXPECT_FAILS(decode(0, 3), "malformed");
  EXPECT_FAILS(decode(0, -1), "malformed");
  EXPECT_FAILS(internal::DecodeSnapshot("\xff"), "malformed");
}

}  // namespace
}  // namespace weft::testing
