// One rank of the programs that launch_test runs: rank SCENARIO TRANSPORT.

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "core/comm/test_cluster.h"
#include "core/tensorweft.h"

namespace weft::testing {
namespace {

using comm::IsPattern;
using comm::Pattern;

constexpr int64_t kLarge = (24 << 20) + 1;

absl::Status SendFirst(const Group& group) {
  const int next = (group.rank() + 1) % group.size();
  const int previous = (group.rank() + group.size() - 1) % group.size();
  Tensor tensor = Pattern(kLarge, group.rank());
  WEFT_RETURN_IF_ERROR(group.Send(tensor, next));
  std::memset(tensor.mutable_data(), 0, kLarge);
  CHECK(IsPattern(group.Recv(previous), kLarge, previous));

  if (group.rank() == 1) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const Group pair, group.Subgroup({2, 0}));
  Tensor shared = Pattern(kLarge, group.rank());
  WEFT_RETURN_IF_ERROR(pair.Broadcast(shared, 0).Await());
  CHECK(IsPattern(shared, kLarge, 2));
  return absl::OkStatus();
}

// Rank 1 exits with its Group still open, and rank 0 asks only once that process has gone.
absl::Status ExitWithoutClosing(const Group& group) {
  WEFT_ASSIGN_OR_RETURN(const Tensor pids,
                        group.AllGather(Tensor::Scalar<int32_t>(getpid())).Await());
  if (group.rank() == 1) {
    WEFT_RETURN_IF_ERROR(group.Send(Pattern(kLarge, 1), 0));
    WEFT_RETURN_IF_ERROR(group.Send(Pattern(kLarge, 2), 0, "never taken"));
    group.SendAsync(Pattern(kLarge, 3), 0, "never awaited");
    group.RecvAsync(0, "never sent");
    std::exit(0);
  }
  CHECK(Eventually([&] { return kill(pids.values<int32_t>()[1], 0) != 0; }));
  CHECK(IsPattern(group.Recv(1), kLarge, 1));
  return absl::OkStatus();
}

// The last rank gets `signal` while the others have sends pending to it.
absl::Status LosePeer(const Group& group, int signal) {
  const int last = group.size() - 1;
  if (group.rank() != last) {
    WEFT_RETURN_IF_ERROR(group.Send(Pattern(kLarge, 1), last));
    group.SendAsync(Pattern(kLarge, 2), last);
  }
  const absl::StatusOr<Tensor> pids = group.AllGather(Tensor::Scalar<int32_t>(getpid())).Await();
  if (group.rank() != last) {
    const absl::Status lost = group.Recv(last).status();
    group.Close();
    if (signal == SIGSTOP && pids.ok()) kill(pids->values<int32_t>()[last], SIGKILL);
    return lost;
  }
  raise(signal);
  return absl::InternalError("it lived on");
}

absl::Status UnevenBatches(const Group& group) {
  for (int batch = 0; batch < (group.rank() == 1 ? 10 : 11); ++batch) {
    WEFT_RETURN_IF_ERROR(group.AllReduce(Pattern(100'000, batch)).Await());
  }
  return absl::OkStatus();
}

absl::Status Run(std::string_view scenario, const std::string& transport) {
  WEFT_ASSIGN_OR_RETURN(
      const Group group,
      Group::FromEnv({.transports = {transport},
                      .peer_timeout = scenario == "freeze" ? absl::Seconds(3) : kPatience}));
  if (scenario == "send_first") return SendFirst(group);
  if (scenario == "exit") return ExitWithoutClosing(group);
  if (scenario == "die") return LosePeer(group, SIGKILL);
  if (scenario == "freeze") return LosePeer(group, SIGSTOP);
  if (scenario == "uneven") return UnevenBatches(group);
  CHECK_EQ(scenario, "disagree");
  return group.AllReduce(Pattern(group.rank() == 1 ? 7 : 5, 0)).Await();
}

}  // namespace
}  // namespace weft::testing

// Writes its outcome to standard output, and exits with 0 whatever that is.
int main(int argc, char** argv) {
  CHECK_EQ(argc, 3);
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  const absl::Status status = weft::testing::Run(argv[1], argv[2]);
  std::printf("%s: %s\n", std::getenv("RANK"), status.ToString().c_str());
  return 0;
}
