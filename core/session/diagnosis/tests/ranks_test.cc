// What a Group's errors say when an operation is late or a rank is lost.

#include "core/session/group/tests/ranks.h"

#include "core/session/diagnosis/tests/support.h"
#include "core/session/group/group_state.h"
#include "core/session/group/traffic.h"

namespace weft::testing {
namespace {

std::vector<Group> Form(int size, absl::Duration timeout) {
  GroupOptions options = Patient();
  options.timeout = timeout;
  return Group::Local(size, options).value();
}

Tensor Large() { return Pattern(1 << 20, 0); }

// The error that the others get when a rank's connections break.
void Lose(const Group& group) {
  internal::GroupState::Of(group)->traffic().group().Close(absl::UnavailableError("it is gone"));
}

// Sessions that sum x over the ranks. Only the last rank's is held at `gate`, if there is one.
std::vector<Session> Summing(const std::vector<Group>& groups, const Gate* gate = nullptr) {
  std::vector<Session> sessions;
  for (const Group& group : groups) {
    GraphBuilder builder;
    auto x = builder.Input("x", DType::kFloat32, {1, 2});
    if (gate != nullptr && &group == &groups.back()) x = gate->Hold(builder, x, 0);
    builder.Output("y", builder.Op("AllReduce", {x}, {}, {.name = "sum", .domain = "tensorweft"}));
    sessions.push_back(
        Session::Create(builder.Build(TestKernels()).value(), {.group = group}).value());
  }
  return sessions;
}

TEST(ThreadsRanks, EveryRankHearsWhichOneNeverCalled) {
  constexpr std::string_view kPicture =
      ") never called all_reduce. Meanwhile ranks 0, 1, 3 are waiting for rank 2 to call "
      "all_reduce";
  // Large pieces stay with the ranks that have them, which is no cycle.
  for (const int64_t size : {1, 1 << 20}) {
    EXPECT_TRUE(TimesOutWith(
        [&] {
          const std::vector<Group> g = Form(4, kShort);
          std::vector<Future<>> calls;
          for (const int rank : {0, 1, 3}) calls.push_back(g[rank].AllReduce(Pattern(size, 0)));
          absl::Status first = Get(calls[0]);
          if (!FailsWith(first, {kPicture})) return first;
          for (const Future<>& call : calls) EXPECT_FAILS(Get(call), "did not end within 50ms");
          return g[2].Recv(0).status();
        },
        {"all_reduce did not end within 50ms: rank 2 (", kPicture}));
  }
}

TEST(ThreadsRanks, ACycleIsNamed) {
  EXPECT_TRUE(TimesOutWith(
      [&] {
        const std::vector<Group> g = Form(2, kShort);
        const Future<> barrier = g[0].Barrier();
        return g[1].Recv(0, "a\nb").status();
      },
      {"waits for rank 1", "waits for rank 0", ", which waits for ",
       R"(rank 0 is waiting for rank 1 to call barrier; rank 1 is waiting for "a\nb" from rank 0)"}));
}

TEST(ThreadsRanks, AChainOfTransfersEndsAtTheRankThatDoesNothing) {
  EXPECT_TRUE(TimesOutWith(
      [&] {
        const std::vector<Group> g = Form(4, kShort);
        g[3].Close();
        EXPECT_OK(g[2].Send(Pattern(20'000, 0), 0, "unread"));  // It has returned, so is no wait.
        const Future<Tensor> received = g[0].RecvAsync(1, "a");
        const Future<> sent = g[1].SendAsync(Large(), 2, "b");
        return Get(received).status();
      },
      {"50ms: rank 2 (", ") never received a tensor. Meanwhile ",
       "rank 1 is waiting for rank 2 to receive a tensor; rank 3 is finished"}));
  EXPECT_TRUE(TimesOutWith([&] { return Form(2, kShort)[0].Recv(1, "bias").status(); },
                           {"receiving \"bias\" from rank 1 (", ") never sent \"bias\""}));
}

TEST(ThreadsRanks, ALossNamesWhatEachOperationWasWaitingFor) {
  const std::vector<Group> g = Form(3, absl::InfiniteDuration());
  const std::vector<Session> sessions = Summing(g);
  const Future<Tensor> from_it = g[0].RecvAsync(2, "bias");
  const Future<Tensor> from_another = g[0].RecvAsync(1);
  const Future<> sent = g[1].SendAsync(Large(), 2, "weights");
  const Future<> sum = g[1].AllReduce(Ones());
  const Buffer y = sessions[0].RunAsync({{"x", Ones()}}).value()[0];
  Lose(g[2]);
  EXPECT_FAILS(Get(from_it), "rank 2 (", "; rank 0 was waiting for \"bias\" from it");
  EXPECT_FAILS(Get(from_another), "rank 2 (", "; rank 0 was waiting for a tensor from rank 1");
  EXPECT_FAILS(Get(sent), "rank 2 (", "; rank 1 was waiting for it to receive \"weights\"");
  EXPECT_FAILS(Get(sum), "rank 2 (", "was waiting in all-reduce (sum) of float32 [1,2]");
  EXPECT_TRUE(absl::IsUnavailable(Get(sum)));
  EXPECT_FAILS(y.ready().Await(), "node \"sum\" (AllReduce)", "rank 2 (", "was waiting in");
}

TEST(ThreadsRanks, AStepsDeadlineNamesTheRankThatNeverRanIt) {
  EXPECT_TRUE(TimesOutWith(
      [&] {
        const std::vector<Session> sessions = Summing(Form(3, absl::InfiniteDuration()));
        const Buffer patient = sessions[1].RunAsync({{"x", Ones()}}).value()[0];
        EXPECT_FALSE(sessions[0].Run({{"x", Ones()}}, {.timeout = kShort}).ok());
        return patient.ready().Await();
      },
      {"the step failed on rank 0: step 1 did not end within 50ms: rank 2 (",
       ") never called all_reduce (node sum, ", "ranks 0, 1 are waiting for rank 2 to call"}));
}

TEST(ThreadsRanks, ARankWhoseSessionComputesSaysWhichNode) {
  const Gate gate;
  for (const bool is_groups : {false, true}) {
    EXPECT_TRUE(TimesOutWith(
        [&] {
          const std::vector<Session> sessions =
              Summing(Form(2, is_groups ? kShort : absl::InfiniteDuration()), &gate);
          const Cancellation stop;
          const Buffer held =
              sessions[1].RunAsync({{"x", Ones()}}, {.cancellation = stop}).value()[0];
          absl::Status late = sessions[0]
                                  .Run({{"x", Ones()}}, {.timeout = is_groups ? kPatience : kShort})
                                  .status();
          stop.Cancel();
          return late;
        },
        {"did not end within 50ms: rank 1 (",
         ") is running node \"Gate_0\" (Gate). Meanwhile rank 0"}));
  }
}

}  // namespace
}  // namespace weft::testing
