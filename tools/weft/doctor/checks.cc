// The checks that every machine needs.

#include "tools/weft/doctor/checks.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/units.h"
#include "tools/weft/text.h"

namespace weft::cli::doctor {
namespace {

// The usual default. A worker keeps a quarter for callers that it has yet to admit.
constexpr uint64_t kEnoughDescriptors = 1024;

constexpr char kRestorePlugin[] =
    "keep the folder `plugins` beside the program, or name its place in WEFT_PLUGIN_PATH";

void NoteUnusable(const PluginInfo& plugin, Notes& notes) {
  const std::string detail = absl::StrCat(plugin.name, ": ", plugin.availability.message());
  if (!absl::IsUnavailable(plugin.availability)) {
    return notes.Fail(
        detail, absl::StrCat("correct its settings, or else replace or remove ", plugin.path));
  }
  // These two need hardware, and are judged with it.
  if (plugin.name == "gdr" || plugin.name == "nccl") return;
  if (plugin.name == "grpc") return notes.Fail(detail, "correct that; workers meet over grpc");
  if (plugin.name == "shm" || plugin.name == "tcp") {
    return notes.Warn(detail, "correct that, or tensors will take a slower transport");
  }
  notes.Absent(detail);
}

}  // namespace

Findings Examine(const Machine& machine) {
  Findings findings;
  for (const auto check :
       {CheckPlugins, CheckCredentials, CheckCpus, CheckMemory, CheckLimits, CheckRdma,
        CheckLockedMemory, CheckGpus, CheckNccl, CheckGpuDirect, CheckNuma}) {
    check(machine, findings);
  }
  return findings;
}

void CheckPlugins(const Machine& machine, Findings& findings) {
  Notes notes("plugins", findings);
  const Process& process = machine.process;
  std::vector<std::string> usable;
  for (const PluginInfo& plugin : process.transports) {
    if (plugin.availability.ok()) usable.push_back(plugin.name);
  }
  notes.Ok(absl::StrCat("usable transports: ", absl::StrJoin(usable, ", ")));
  for (const PluginInfo& plugin : process.transports) {
    if (!plugin.availability.ok()) NoteUnusable(plugin, notes);
  }
  if (process.FindTransport("grpc") == nullptr) {
    notes.Fail("libweft_grpc.so is missing, so no two processes can meet", kRestorePlugin);
  }
  for (const char* name : {"shm", "tcp"}) {
    if (process.FindTransport(name) != nullptr) continue;
    notes.Warn(absl::StrCat("libweft_", name, ".so is missing, so tensors take a slower transport"),
               kRestorePlugin);
  }
  for (const std::string& folder : process.ignored_plugin_folders) {
    notes.Warn(absl::StrCat("\"", folder, "\" in WEFT_PLUGIN_PATH is ignored"),
               "give the absolute path of a folder");
  }
}

void CheckCredentials(const Machine& machine, Findings& findings) {
  Notes notes("credentials", findings);
  const Process& process = machine.process;
  if (!process.credentials.ok()) {
    return notes.Fail(std::string(process.credentials.message()),
                      "correct or unset WEFT_TOKEN, WEFT_TLS_CERT, WEFT_TLS_KEY and WEFT_TLS_CA");
  }
  if (!process.has_token && !process.has_tls) {
    notes.Absent("none in the environment; several machines need WEFT_TOKEN or TLS");
  }
  if (process.has_token) notes.Ok("WEFT_TOKEN is well formed");
  if (process.has_tls) notes.Ok("the three TLS files can be read");
}

void CheckCpus(const Machine& machine, Findings& findings) {
  Notes notes("cpus", findings);
  const auto& [system, process] = machine;
  std::string detail = absl::StrCat("workers share ", Count(process.usable_cores, "core"));
  if (system.cpu_quota) {
    absl::StrAppend(&detail, "; the cgroup allows the time of ", *system.cpu_quota, " CPUs");
  }
  // Open MPI binds each of two ranks to one core unless it is told not to.
  if (process.allowed_cpus > 0 && process.allowed_cpus <= 2 && process.usable_cores == 1 &&
      system.online_cpus > 2) {
    notes.Warn(
        absl::StrCat("this process is bound to one core, of a machine with ", system.online_cpus,
                     " CPUs"),
        "ask for more: `mpirun --bind-to none`, `srun --cpus-per-task N`, or a wider cpuset");
  } else {
    notes.Ok(detail);
  }
  if (system.lacks_avx2) {
    notes.Warn("the CPU has no AVX2, so matrix products are slow",
               "in a virtual machine, pass the host's CPU model through");
  }
}

void CheckMemory(const Machine& machine, Findings& findings) {
  Notes notes("memory", findings);
  if (machine.system.memory_bytes > 0) notes.Ok(FormatBytes(machine.system.memory_bytes));
  if (machine.system.huge_pages_disabled) {
    notes.Warn("transparent huge pages are off, so large tensors take more page faults",
               "as root: echo madvise >/sys/kernel/mm/transparent_hugepage/enabled");
  }
}

void CheckLimits(const Machine& machine, Findings& findings) {
  Notes notes("limits", findings);
  const Process& process = machine.process;
  if (process.descriptors) {
    const std::string detail = absl::StrCat("`ulimit -n` is ", *process.descriptors);
    if (*process.descriptors >= kEnoughDescriptors) {
      notes.Ok(detail);
    } else {
      notes.Warn(absl::StrCat(detail, ", and each peer takes several descriptors"),
                 "run `ulimit -n 4096`, or set LimitNOFILE= in the systemd unit");
    }
  }
  if (process.file_bytes) {
    notes.Warn(absl::StrCat("`ulimit -f` is ", FormatBytes(*process.file_bytes),
                            ", which bounds shared memory, outputs and checkpoints"),
               "run `ulimit -f unlimited`");
  }
}

}  // namespace weft::cli::doctor
