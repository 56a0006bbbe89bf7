#include "core/session/launcher/placement.h"

#include <climits>
#include <cstdint>
#include <string_view>

#include "absl/crc/crc32c.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"
#include "core/session/launcher/slurm.h"

namespace weft::internal {
namespace {

// Below torchrun's defaults, Kubernetes's node ports, and those that the kernel hands out.
constexpr uint32_t kFirstJobPort = 20000;
constexpr uint32_t kJobPorts = 9000;

uint32_t Hash(std::string_view text) { return static_cast<uint32_t>(absl::ComputeCrc32c(text)); }

uint16_t PortOfJob(uint64_t number) { return kFirstJobPort + (number % kJobPorts); }

// All of 127.0.0.0/8 is this machine, so even jobs whose ports coincide stay apart.
std::string LoopbackOfJob(std::string_view name) {
  const uint32_t bits = Hash(name);
  return absl::StrCat("127.", 1 + ((bits >> 16) % 254), ".", (bits >> 8) & 255, ".", bits & 255);
}

// Where the ranks meet unless the user says otherwise. Each part is worked out only if needed.
struct Defaults {
  absl::FunctionRef<absl::StatusOr<std::string>()> host;
  absl::FunctionRef<absl::StatusOr<int>()> port;
  bool user_sets_master = true;  // If not, MASTER_ADDR and MASTER_PORT are the launcher's own.
};

absl::Status ChooseMaster(const Variables& variables, const Defaults& defaults, Placement& place) {
  const auto given = [&](const char* ours, const char* customary) -> const char* {
    if (variables.Has(ours)) return ours;
    return defaults.user_sets_master && variables.Has(customary) ? customary : nullptr;
  };
  const char* host = given("WEFT_MASTER_ADDR", "MASTER_ADDR");
  const char* port = given("WEFT_MASTER_PORT", "MASTER_PORT");
  WEFT_ASSIGN_OR_RETURN(place.master.host, host ? variables.Host(host) : defaults.host());
  WEFT_ASSIGN_OR_RETURN(place.master.port,
                        port ? variables.Number(port, 1, UINT16_MAX) : defaults.port());
  if (host && port) place.advice.clear();
  return absl::OkStatus();
}

absl::Status ReadLocal(const Variables& variables, const char* rank, const char* size,
                       Placement& place) {
  WEFT_ASSIGN_OR_RETURN(place.local_size, variables.Number(size, 1, place.size));
  WEFT_ASSIGN_OR_RETURN(place.local_rank, variables.Number(rank, 0, *place.local_size - 1));
  return absl::OkStatus();
}

absl::Status LocateByHand(const Variables& variables, Placement& place) {
  // Kubernetes's operators for training set the same four variables.
  place.name_comes_late = variables.Has("KUBERNETES_SERVICE_HOST");
  return ChooseMaster(variables,
                      {.host = [&] { return variables.Host("MASTER_ADDR"); },
                       .port = [&] { return variables.Number("MASTER_PORT", 1, UINT16_MAX); }},
                      place);
}

// A program under torchrun may set RANK and WORLD_SIZE anew, for a smaller Group of its own.
bool IsTorchrunsRank(const Variables& variables) {
  return variables.Has("TORCHELASTIC_RUN_ID") && variables.Has("RANK") &&
         variables.Number("LOCAL_WORLD_SIZE", 1).value_or(1) <=
             variables.Number("WORLD_SIZE", 1).value_or(INT_MAX);
}

// Its store listens on MASTER_PORT, and so may another job's on the port after that.
absl::Status LocateTorchrun(const Variables& variables, Placement& place) {
  WEFT_RETURN_IF_ERROR(ReadLocal(variables, "LOCAL_RANK", "LOCAL_WORLD_SIZE", place));
  WEFT_ASSIGN_OR_RETURN(const int store, variables.Number("MASTER_PORT", 1, UINT16_MAX));
  place.advice = "torchrun's store holds MASTER_PORT, so WEFT_MASTER_PORT chooses the port";
  const auto host = [&]() -> absl::StatusOr<std::string> {
    if (place.spans_machines()) return variables.Host("MASTER_ADDR");
    return LoopbackOfJob(absl::StrCat("torchrun ", store));
  };
  return ChooseMaster(
      variables,
      {.host = host, .port = [&] { return PortOfJob(store); }, .user_sets_master = false}, place);
}

// Open MPI names no rank's host but one's own. Its own is that of rank 0, unless it is left out of
// the job or does not come first.
absl::StatusOr<std::string> HostOfMpirun(const Variables& variables) {
  // Version 4: "JOB;tcp://ADDRESS,ADDRESS:PORT".
  const std::string uri = variables.Get("OMPI_MCA_orte_hnp_uri");
  constexpr std::string_view kScheme = "tcp://";
  if (const size_t scheme = uri.find(kScheme); scheme != std::string::npos) {
    const std::string addresses = uri.substr(scheme + kScheme.size());
    return addresses.substr(0, addresses.find_first_of(",:"));
  }
  // Version 5: "prterun-HOST-PID@JOB".
  const std::string job = variables.Get("PMIX_NAMESPACE");
  const size_t first = job.find('-');
  const size_t last = job.rfind('-');
  if (first != std::string::npos && last > first + 1) {
    return job.substr(first + 1, last - first - 1);
  }
  return variables.Host("MASTER_ADDR");
}

absl::Status LocateMpirun(const Variables& variables, Placement& place) {
  WEFT_RETURN_IF_ERROR(
      ReadLocal(variables, "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", place));
  place.may_be_bound = true;
  place.advice = place.spans_machines()
                     ? "rank 0 is taken to be on mpirun's own machine, unless it is given -x "
                       "MASTER_ADDR=HOST; -x MASTER_PORT=N chooses the port"
                     : "mpirun -x MASTER_PORT=N chooses the port";
  const absl::StatusOr<std::string> job = variables.Text("PMIX_NAMESPACE");
  const auto host = [&]() -> absl::StatusOr<std::string> {
    if (place.spans_machines()) return HostOfMpirun(variables);
    WEFT_RETURN_IF_ERROR(job.status());
    return LoopbackOfJob(*job);
  };
  const auto port = [&]() -> absl::StatusOr<int> {
    WEFT_RETURN_IF_ERROR(job.status());
    return PortOfJob(Hash(*job));
  };
  return ChooseMaster(variables, {host, port}, place);
}

// A batch script has a SLURM_PROCID too, but no step. The shell of salloc has one of the highest
// step numbers, which are reserved.
bool IsSlurmStep(const Variables& variables) {
  return variables.Has("SLURM_STEP_NUM_TASKS") && variables.Number("SLURM_STEP_ID", 0).ok();
}

absl::Status LocateSrun(const Variables& variables, Placement& place) {
  WEFT_ASSIGN_OR_RETURN(const int job, variables.Number("SLURM_JOB_ID", 0));
  WEFT_ASSIGN_OR_RETURN(const int step, variables.Number("SLURM_STEP_ID", 0));
  WEFT_ASSIGN_OR_RETURN(const int node, variables.Number("SLURM_NODEID", 0));
  WEFT_ASSIGN_OR_RETURN(const std::string counts, variables.Text("SLURM_STEP_TASKS_PER_NODE"));
  place.local_size = TasksOnSlurmNode(counts, node);
  if (!place.local_size) {
    return InvalidArgument("SLURM_STEP_TASKS_PER_NODE is \"", counts,
                           "\", which has no count for node ", node);
  }
  WEFT_ASSIGN_OR_RETURN(place.local_rank,
                        variables.Number("SLURM_LOCALID", 0, *place.local_size - 1));
  place.advice = "MASTER_ADDR and MASTER_PORT choose where the ranks of srun meet";
  const auto host = [&]() -> absl::StatusOr<std::string> {
    if (!place.spans_machines()) return LoopbackOfJob(absl::StrCat("srun ", job, ".", step));
    WEFT_ASSIGN_OR_RETURN(const std::string nodes, variables.Text("SLURM_STEP_NODELIST"));
    if (std::optional<std::string> first = FirstSlurmNode(nodes)) return *std::move(first);
    return InvalidArgument("SLURM_STEP_NODELIST is \"", nodes,
                           "\", which is not a list such as n[01-03,7],m5");
  };
  // A stride with no factor in common with kJobPorts gives each of a job's steps its own port, far
  // from those of the jobs that were queued with it.
  constexpr uint64_t kStride = 3433;
  return ChooseMaster(variables, {host, [&] { return PortOfJob(job + (kStride * step)); }}, place);
}

// A pod of an indexed Job is called JOB-INDEX, and has a network to itself.
absl::Status LocateKubernetes(const Variables& variables, Placement& place) {
  place.local_rank = 0;
  place.local_size = 1;
  place.name_comes_late = true;
  if (!variables.Has("MASTER_ADDR")) {
    place.advice =
        "give the Job a subdomain and a headless Service of its own name, or set MASTER_ADDR";
  }
  const auto host = [&]() -> absl::StatusOr<std::string> {
    const std::string pod = variables.Get("HOSTNAME");
    std::string_view job = pod;
    if (!absl::ConsumeSuffix(&job, absl::StrCat("-", place.rank))) {
      return variables.Host("MASTER_ADDR");
    }
    return absl::StrCat(job, "-0.", job);
  };
  return ChooseMaster(variables, {host, [] { return kDefaultPort; }}, place);
}

struct Launcher {
  std::string_view name;  // As in WEFT_LAUNCHER.
  bool (*is_present)(const Variables&);
  const char* rank;
  const char* size;
  absl::Status (*locate)(const Variables&, Placement&);  // Fills in all else.
  std::string_view remedy;                               // For a variable that is not set.
};

// Innermost first: torchrun runs under any of the rest, mpirun under Slurm, and all in pods.
constexpr Launcher kLaunchers[] = {
    {"torchrun", IsTorchrunsRank, "RANK", "WORLD_SIZE", LocateTorchrun,
     "pass on all the variables that torchrun sets"},
    {"env", [](const Variables& v) { return v.Has("RANK") && v.Has("WORLD_SIZE"); }, "RANK",
     "WORLD_SIZE", LocateByHand,
     "start the program with `weft launch -n N -- COMMAND`, mpirun, srun or torchrun, or set "
     "RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"},
    {"mpirun", [](const Variables& v) { return v.Has("OMPI_COMM_WORLD_RANK"); },
     "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", LocateMpirun,
     "pass on all the variables that mpirun sets, and name rank 0's machine with -x "
     "MASTER_ADDR=HOST"},
    {"srun", IsSlurmStep, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", LocateSrun,
     "start the program with srun, and pass on all the variables that it sets"},
    {"kubernetes", [](const Variables& v) { return v.Has("JOB_COMPLETION_INDEX"); },
     "JOB_COMPLETION_INDEX", "WORLD_SIZE", LocateKubernetes,
     "in an indexed Job's manifest, set WORLD_SIZE to its completions, and MASTER_ADDR to the "
     "name of pod 0"},
};
constexpr const Launcher& kByHand = kLaunchers[1];

std::string NameOfChoice(const Variables& variables) {
  return absl::AsciiStrToLower(variables.Get("WEFT_LAUNCHER"));
}

bool IsOptedOut(const Variables& variables) { return NameOfChoice(variables) == "none"; }

// Null if there is none.
absl::StatusOr<const Launcher*> FindLauncher(const Variables& variables) {
  const std::string choice = NameOfChoice(variables);
  std::string names;
  for (const Launcher& launcher : kLaunchers) {
    if (choice.empty() ? launcher.is_present(variables) : launcher.name == choice) return &launcher;
    absl::StrAppend(&names, launcher.name, ", ");
  }
  if (choice.empty()) return nullptr;
  return InvalidArgument("WEFT_LAUNCHER is \"", choice, "\", but must be ", names, "or none");
}

absl::Status WithRemedy(const absl::Status& status, const Launcher& launcher) {
  if (!absl::IsNotFound(status)) return status;
  return InvalidArgument(status.message(), "; ", launcher.remedy);
}

absl::Status Read(const Launcher& launcher, const Variables& variables, Placement& place) {
  WEFT_ASSIGN_OR_RETURN(place.size, variables.Number(launcher.size, 1));
  WEFT_ASSIGN_OR_RETURN(place.rank, variables.Number(launcher.rank, 0, place.size - 1));
  // A lone rank meets nobody, but one who sets the variables by hand should hear of a slip.
  if (place.size == 1 && &launcher != &kByHand) return absl::OkStatus();
  return launcher.locate(variables, place);
}

}  // namespace

absl::StatusOr<Placement> FindPlacement(const Variables& variables) {
  Placement place = {.master = {"127.0.0.1", kDefaultPort}};
  if (IsOptedOut(variables)) return place;
  WEFT_ASSIGN_OR_RETURN(const Launcher* found, FindLauncher(variables));
  const Launcher& launcher = found != nullptr ? *found : kByHand;
  WEFT_RETURN_IF_ERROR(WithRemedy(Read(launcher, variables, place), launcher));
  return place;
}

absl::StatusOr<int> CountLaunchedRanks(const Variables& variables) {
  if (IsOptedOut(variables)) return 1;
  WEFT_ASSIGN_OR_RETURN(const Launcher* launcher, FindLauncher(variables));
  if (launcher == nullptr) return 1;
  // The pods of most indexed Jobs have nothing to do with one another.
  if (!variables.Has(launcher->size) && !variables.Has("MASTER_ADDR")) return 1;
  const absl::StatusOr<int> size = variables.Number(launcher->size, 1);
  WEFT_RETURN_IF_ERROR(WithRemedy(size.status(), *launcher));
  return *size;
}

}  // namespace weft::internal
