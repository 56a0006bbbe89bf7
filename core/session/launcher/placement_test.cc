// The variables of mpirun, srun and torchrun are those of Open MPI 5.0, Slurm 22.05 and
// PyTorch 2.10.

#include "core/session/launcher/placement.h"

#include <gtest/gtest.h>

#include <map>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/base/testing.h"
#include "core/session/launcher/machine.h"
#include "core/session/launcher/slurm.h"

namespace weft::internal {
namespace {

// Each is rank 2 of 4, with two ranks on each of two machines.
constexpr char kByHand[] = "RANK=2 WORLD_SIZE=4 MASTER_ADDR=first MASTER_PORT=1234";
constexpr char kTorchrun[] =
    "TORCHELASTIC_RUN_ID=none RANK=2 WORLD_SIZE=4 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2 "
    "MASTER_ADDR=first MASTER_PORT=29500";
constexpr char kMpirun[] =
    "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=0 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=prterun-first-29875@1";
constexpr char kSrun[] =
    "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=0 SLURM_NODEID=1 SLURM_JOB_ID=81 "
    "SLURM_STEP_ID=0 SLURM_STEP_TASKS_PER_NODE=2(x2) SLURM_STEP_NODELIST=first,second";
constexpr char kPod[] = "JOB_COMPLETION_INDEX=2 WORLD_SIZE=4 HOSTNAME=my-job-2";
// Moves the ranks of any of them to one machine.
constexpr char kTogether[] =
    "LOCAL_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4 SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=4";

// Each part is a list of NAME=VALUE, and overrides those before it.
template <typename... Parts>
Variables Of(const Parts&... parts) {
  std::map<std::string, std::string> values;
  for (const std::string& part : {std::string(parts)...}) {
    for (const std::string_view word : absl::StrSplit(part, ' ', absl::SkipEmpty())) {
      values[std::string(word.substr(0, word.find('=')))] = word.substr(word.find('=') + 1);
    }
  }
  return Variables(std::move(values));
}

std::string MasterOf(const Variables& variables) {
  const absl::StatusOr<Placement> place = FindPlacement(variables);
  if (!place.ok()) return place.status().ToString();
  return absl::StrCat(place->master.host, ":", place->master.port);
}

TEST(PlacementTest, ReadsEachLaunchersOwnVariables) {
  for (const char* launcher : {kTorchrun, kMpirun, kSrun}) {
    SCOPED_TRACE(launcher);
    ASSERT_OK_AND_ASSIGN(const Placement place, FindPlacement(Of(launcher)));
    EXPECT_EQ(place.rank, 2);
    EXPECT_EQ(place.size, 4);
    EXPECT_EQ(place.local_rank, 0);
    EXPECT_EQ(place.local_size, 2);
    EXPECT_EQ(place.master.host, "first");
    EXPECT_GE(place.master.port, 20000);
    EXPECT_LT(place.master.port, 29000);
    EXPECT_EQ(CountLaunchedRanks(Of(launcher)).value(), 4);
  }
}

TEST(PlacementTest, TakesVariablesSetByHandAsTheyAre) {
  EXPECT_EQ(MasterOf(Of(kByHand)), "first:1234");
  EXPECT_EQ(MasterOf(Of(kByHand, kTogether, "LOCAL_RANK=nonsense")), "first:1234");
  EXPECT_EQ(MasterOf(Of(kByHand, "MASTER_ADDR=fd00::1")), "[fd00::1]:1234");
  EXPECT_EQ(MasterOf(Of(kTorchrun, kTogether, kByHand, "RANK=1 WORLD_SIZE=2")), "first:1234");
}

TEST(PlacementTest, FindsTheFirstPodOfAnIndexedJob) {
  ASSERT_OK_AND_ASSIGN(const Placement place, FindPlacement(Of(kPod)));
  EXPECT_EQ(place.rank, 2);
  EXPECT_TRUE(place.name_comes_late);
  EXPECT_EQ(MasterOf(Of(kPod)), "my-job-0.my-job:7070");
  EXPECT_EQ(MasterOf(Of(kPod, "MASTER_ADDR=my-job-0.ranks")), "my-job-0.ranks:7070");
}

TEST(PlacementTest, FindsTheHostOfEitherOpenMpi) {
  EXPECT_EQ(MasterOf(Of(kMpirun, "MASTER_PORT=1 PMIX_NAMESPACE=prterun-gpu-a-7-312@1")),
            "gpu-a-7:1");
  EXPECT_EQ(MasterOf(Of(kMpirun, "MASTER_PORT=1 PMIX_NAMESPACE=1531576321",
                        "OMPI_MCA_orte_hnp_uri=1531576320.0;tcp://192.0.2.1,192.0.2.9:34911")),
            "192.0.2.1:1");
}

TEST(PlacementTest, KeepsAJobOnOneMachineToLoopback) {
  for (const char* launcher : {kTorchrun, kMpirun, kSrun}) {
    ASSERT_OK_AND_ASSIGN(const Placement place, FindPlacement(Of(launcher, kTogether)));
    EXPECT_TRUE(place.master.is_loopback()) << place.master.host;
    const Variables other = Of(launcher, kTogether, "RANK=0 LOCAL_RANK=3 SLURM_PROCID=0",
                               launcher == kMpirun ? "OMPI_COMM_WORLD_RANK=0" : "");
    EXPECT_EQ(MasterOf(other), MasterOf(Of(launcher, kTogether)));
  }
}

TEST(PlacementTest, KeepsJobsApart) {
  std::set<std::string> masters;
  constexpr int kJobs = 500;
  for (int i = 1; i <= kJobs; ++i) {
    masters.insert(MasterOf(Of(kMpirun, kTogether, absl::StrCat("PMIX_NAMESPACE=p-a-", i, "@1"))));
    masters.insert(MasterOf(Of(kSrun, kTogether, absl::StrCat("SLURM_JOB_ID=", i * 9000))));
    masters.insert(MasterOf(Of(kSrun, "SLURM_STEP_NODELIST=a", absl::StrCat("SLURM_JOB_ID=", i))));
    masters.insert(MasterOf(Of(kSrun, "SLURM_STEP_NODELIST=b", absl::StrCat("SLURM_STEP_ID=", i))));
    masters.insert(MasterOf(Of(kTorchrun, absl::StrCat("MASTER_PORT=", 29500 + i))));
  }
  EXPECT_EQ(masters.size(), 5 * kJobs);
}

TEST(PlacementTest, NeverTakesThePortOfTorchrunsStore) {
  for (int store = 1; store <= 65535; store += 13) {
    const Variables variables = Of(kTorchrun, absl::StrCat("MASTER_PORT=", store));
    ASSERT_NE(FindPlacement(variables).value().master.port, store);
  }
}

TEST(PlacementTest, LetsTheUserChooseTheMaster) {
  for (const char* launcher : {kMpirun, kSrun, kPod}) {
    EXPECT_EQ(MasterOf(Of(launcher, kTogether, "MASTER_ADDR=mine MASTER_PORT=5")), "mine:5");
  }
  for (const char* launcher : {kByHand, kTorchrun, kMpirun, kSrun, kPod}) {
    EXPECT_EQ(MasterOf(Of(launcher, "WEFT_MASTER_ADDR=mine WEFT_MASTER_PORT=5")), "mine:5");
  }
}

TEST(PlacementTest, FollowsTheInnermostLauncher) {
  const auto rank_under = [](const auto&... parts) {
    return FindPlacement(Of(parts...)).value().rank;
  };
  EXPECT_EQ(rank_under(kPod, kSrun, kMpirun, kTorchrun, "RANK=1"), 1);
  EXPECT_EQ(rank_under(kSrun, kMpirun, kByHand, "RANK=1"), 1);
  EXPECT_EQ(rank_under(kPod, kSrun, kMpirun, "OMPI_COMM_WORLD_RANK=1"), 1);
  EXPECT_EQ(rank_under(kPod, kSrun, "SLURM_PROCID=1"), 1);
  EXPECT_EQ(rank_under(kSrun, kByHand, "SLURM_PROCID=1 WEFT_LAUNCHER=srun"), 1);
}

TEST(PlacementTest, KnowsWhatIsNoRank) {
  for (const Variables& variables : {
           Of(""),
           Of("RANK=3"),
           Of("SLURM_JOB_ID=81 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_NODELIST=a"),  // sbatch
           Of(kSrun, "SLURM_STEP_ID=4294967290"),                                 // salloc
           Of("JOB_COMPLETION_INDEX=2 HOSTNAME=my-job-2"),
           Of(kSrun, "WEFT_LAUNCHER=none"),
       }) {
    EXPECT_EQ(CountLaunchedRanks(variables).value(), 1);
  }
  EXPECT_EQ(FindPlacement(Of(kSrun, "WEFT_LAUNCHER=none")).value().size, 1);
}

TEST(PlacementTest, ALoneRankNeedsNoMaster) {
  ASSERT_OK_AND_ASSIGN(const Placement place,
                       FindPlacement(Of("JOB_COMPLETION_INDEX=0 WORLD_SIZE=1")));
  EXPECT_TRUE(place.master.is_loopback());
}

TEST(PlacementTest, NamesEachVariableThatIsMissing) {
  for (const char* launcher : {kByHand, kTorchrun, kMpirun, kSrun}) {
    for (const std::string_view word : absl::StrSplit(launcher, ' ')) {
      const std::string name(word.substr(0, word.find('=')));
      if (name == "TORCHELASTIC_RUN_ID") continue;  // Without it, the rest are as if set by hand.
      const char* choice = launcher == kMpirun ? "mpirun" : launcher == kSrun ? "srun" : "";
      const absl::Status status =
          FindPlacement(Of(launcher, name + "=", absl::StrCat("WEFT_LAUNCHER=", choice))).status();
      // That is where the host would have come from.
      const std::string missing = name == "PMIX_NAMESPACE" ? "MASTER_ADDR" : name;
      EXPECT_FAILS(status, missing + " is not set; ");
      EXPECT_TRUE(absl::IsInvalidArgument(status));
    }
  }
  EXPECT_FAILS(FindPlacement(Of(kPod, "WORLD_SIZE=")), "WORLD_SIZE is not set", "manifest");
  EXPECT_FAILS(FindPlacement(Of(kPod, "HOSTNAME=other")), "MASTER_ADDR is not set", "manifest");
  EXPECT_FAILS(CountLaunchedRanks(Of(kPod, "WORLD_SIZE= MASTER_ADDR=a")), "WORLD_SIZE is not set");
}

TEST(PlacementTest, NamesAVariableThatIsWrong) {
  EXPECT_FAILS(FindPlacement(Of(kPod, "WORLD_SIZE=2")), "JOB_COMPLETION_INDEX is \"2\"", "0 to 1");
  EXPECT_FAILS(FindPlacement(Of(kSrun, "SLURM_STEP_NODELIST=n[1")), "SLURM_STEP_NODELIST is");
  EXPECT_FAILS(FindPlacement(Of(kSrun, "SLURM_NODEID=2")), "SLURM_STEP_TASKS_PER_NODE", "node 2");
  EXPECT_FAILS(FindPlacement(Of(kSrun, "WEFT_MASTER_ADDR=a:1")), "belongs in WEFT_MASTER_PORT");
  EXPECT_FAILS(CountLaunchedRanks(Of(kByHand, "WORLD_SIZE=0")), "WORLD_SIZE is \"0\"");
  EXPECT_FAILS(CountLaunchedRanks(Of("WEFT_LAUNCHER=slurm")), "WEFT_LAUNCHER", "srun, ");
}

TEST(SlurmTest, FindsTheFirstNode) {
  EXPECT_EQ(FirstSlurmNode("n[01-03,7],m5"), "n01");
  EXPECT_EQ(FirstSlurmNode("m5,n[01-03]"), "m5");
  EXPECT_EQ(FirstSlurmNode("gpu-a[7,9-11]"), "gpu-a7");
  EXPECT_EQ(FirstSlurmNode("r[1-2]n[005]-ib.site"), "r1n005-ib.site");
  for (const char* list : {"", ",a", "n[", "n[]", "n[-3]", "n[a]", "n1]"}) {
    EXPECT_EQ(FirstSlurmNode(list), std::nullopt) << list;
  }
}

TEST(SlurmTest, CountsTheTasksOnANode) {
  for (int node = 0; const int tasks : {3, 2, 2, 2, 1}) {
    EXPECT_EQ(TasksOnSlurmNode("3,2(x3),1", node++), tasks);
  }
  for (const char* list : {"2", "", "a,2", "2(x),2", "2(x0),2,2", "2,0"}) {
    EXPECT_EQ(TasksOnSlurmNode(list, 1), std::nullopt) << list;
  }
}

TEST(MachineTest, ListensEverywhereOnlyIfTheMastersNameIsLoopbackHere) {
  // Like a Debian machine's own name, it resolves to loopback without looking like it.
  Placement place = {.size = 4, .local_size = 2, .master = {"127.1", 7070}};
  for (place.rank = 0; place.rank < 2; ++place.rank) {
    ASSERT_OK_AND_ASSIGN(const OwnHost own, FindOwnHost(place, absl::ZeroDuration()));
    EXPECT_EQ(own.listen, "0.0.0.0");
    EXPECT_EQ(own.AddressOf("0.0.0.0:5"), "127.1:5");
  }
  place.local_size.reset();
  EXPECT_EQ(FindOwnHost(place, absl::ZeroDuration()).value().listen, "127.0.0.1");
  place.local_size = 2;
  place.master.host = "127.0.0.1";
  EXPECT_EQ(FindOwnHost(place, absl::ZeroDuration()).value().listen, "127.0.0.1");
}

TEST(MachineTest, ExpectsBoundRanksToHaveCoresOfTheirOwn) {
  const auto first = [](int count) {
    cpu_set_t cpus{};
    for (int cpu = 0; cpu < count; ++cpu) CPU_SET(cpu, &cpus);
    return cpus;
  };
  Placement place = {.size = 8, .local_size = 4, .may_be_bound = true};
  EXPECT_EQ(RanksOnOwnCpus(place, first(1), first(16)), 1);
  EXPECT_EQ(RanksOnOwnCpus(place, first(8), first(16)), 2);
  EXPECT_EQ(RanksOnOwnCpus(place, first(2), first(2)), 4);
  place.may_be_bound = false;
  EXPECT_EQ(RanksOnOwnCpus(place, first(1), first(16)), 4);
}

}  // namespace
}  // namespace weft::internal
