// The checks of RDMA cards and GPUs. A machine need have neither.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/units.h"
#include "tools/weft/doctor/checks.h"
#include "tools/weft/text.h"

namespace weft::cli::doctor {
namespace {

// With less, gdr's arenas get little once its buffers and queues have had their 288 MiB.
constexpr uint64_t kEnoughLockedBytes = kGiB;
// What NVIDIA asks for in a container, where the default is 64 MB.
constexpr uint64_t kEnoughDevShmBytes = kGiB;

bool HasActiveCard(const System& system) {
  return std::ranges::any_of(system.cards, &RdmaCard::is_active);
}

std::vector<Gpu> WorkingGpus(const Process& process) {
  std::vector<Gpu> gpus = process.gpus;
  std::erase_if(gpus, [](const Gpu& gpu) { return !gpu.status.ok(); });
  return gpus;
}

std::string FixFor(const RdmaPort& port) {
  if (port.physical_state == "Disabled") return "bring its interface up with `ip link set`";
  if (port.physical_state == "LinkUp" && port.link_layer == "InfiniBand") {
    return "start a subnet manager, such as opensm, on the fabric";
  }
  return "check its cable, and the port of the switch";
}

void NotePorts(const System& system, Notes& notes) {
  for (const RdmaCard& card : system.cards) {
    for (const RdmaPort& port : card.ports) {
      const std::string name = absl::StrCat(card.name, " port ", port.number);
      if (port.is_active()) {
        notes.Ok(absl::StrCat(name, ": ", port.link_layer, ", ", port.rate));
        continue;
      }
      const std::string detail =
          absl::StrCat(name, " is ", port.state, " (", port.physical_state, ")");
      // Few machines have a cable in every port.
      if (port.physical_state != "LinkUp" && HasActiveCard(system)) {
        notes.Absent(detail);
      } else {
        notes.Warn(detail, FixFor(port));
      }
    }
  }
}

void NoteUnusableCuda(const Machine& machine, Notes& notes) {
  const auto& [system, process] = machine;
  const std::string why(process.cuda.availability.message());
  if (!process.cuda.path.empty() && !absl::IsUnavailable(process.cuda.availability)) {
    notes.Fail(why, absl::StrCat("replace or remove ", process.cuda.path));
  } else if (process.gpus_are_hidden) {
    notes.Absent("CUDA_VISIBLE_DEVICES hides every GPU");
  } else if (system.can_open_gpus && process.cuda.path.empty()) {
    notes.Warn("there is an NVIDIA GPU, but libweft-device-cuda.so is missing",
               "build Tensorweft on a machine that has a CUDA 13 toolkit");
  } else if (system.can_open_gpus) {
    notes.Fail(why, "install a driver that supports CUDA 13, and CUDA's runtime and cuBLAS");
  } else if (system.has_gpu_driver) {
    notes.Warn("NVIDIA's driver is loaded, but this process can open no /dev/nvidiaN",
               "ask for a GPU: `docker run --gpus all`, `srun --gpus 1`, or nvidia.com/gpu in a "
               "pod's limits");
  } else if (system.pci_gpus > 0) {
    notes.Warn(absl::StrCat("the PCI bus has ", Count(system.pci_gpus, "NVIDIA GPU"),
                            ", but NVIDIA's driver is not loaded"),
               "install a driver that supports CUDA 13, until `nvidia-smi` works");
  } else {
    notes.Absent("no NVIDIA GPU");
  }
}

}  // namespace

void CheckRdma(const Machine& machine, Findings& findings) {
  Notes notes("rdma", findings);
  const auto& [system, process] = machine;
  if (system.cards.empty()) {
    if (system.driverless_cards.empty()) return notes.Absent("no RDMA card");
    return notes.Warn(absl::StrCat("no RDMA driver serves the card at ",
                                   absl::StrJoin(system.driverless_cards, ", ")),
                      "load it, as with `modprobe mlx5_ib`; in a container, pass the card in");
  }
  NotePorts(system, notes);
  if (!HasActiveCard(system)) return;
  const PluginInfo* gdr = process.FindTransport("gdr");
  if (!system.can_open_cards) {
    notes.Warn("this process can open no /dev/infiniband/uverbsN",
               "run `modprobe ib_uverbs`; in a container, pass `--device /dev/infiniband`");
  } else if (!system.can_open_connection_manager) {
    notes.Warn("this process cannot open /dev/infiniband/rdma_cm",
               "run `modprobe rdma_ucm`; in a container, pass `--device /dev/infiniband`");
  } else if (gdr == nullptr) {
    notes.Warn("libweft_gdr.so is missing, so tensors take TCP", "install Tensorweft again");
  } else if (absl::IsUnavailable(gdr->availability)) {
    notes.Fail(absl::StrCat("gdr cannot use the card: ", gdr->availability.message()),
               "gdr needs rdma-core with the card's provider, and an IP address on the port");
  }
}

void CheckLockedMemory(const Machine& machine, Findings& findings) {
  Notes notes("locked-memory", findings);
  const auto& [system, process] = machine;
  if (!process.locked_bytes || system.may_lock_any_amount) return notes.Ok("no limit");
  const std::string limit = absl::StrCat("`ulimit -l` is ", FormatBytes(*process.locked_bytes));
  if (*process.locked_bytes >= kEnoughLockedBytes) return notes.Ok(limit);
  if (!HasActiveCard(system)) return notes.Ok(absl::StrCat(limit, ", which only RDMA would mind"));
  notes.Warn(absl::StrCat(limit, ", so gdr copies large tensors, and has room for few peers"),
             "set memlock to unlimited in /etc/security/limits.conf, LimitMEMLOCK=infinity in the "
             "systemd unit, or `docker run --ulimit memlock=-1`");
}

void CheckGpus(const Machine& machine, Findings& findings) {
  Notes notes("gpus", findings);
  if (!machine.process.cuda.availability.ok()) return NoteUnusableCuda(machine, notes);
  for (const Gpu& gpu : machine.process.gpus) {
    if (gpu.status.ok()) {
      notes.Ok(absl::StrCat(gpu.name, ": ", gpu.model, ", ", FormatBytes(gpu.free_bytes), " of ",
                            FormatBytes(gpu.total_bytes), " free"));
      continue;
    }
    const std::string why(gpu.status.message());
    if (absl::IsResourceExhausted(gpu.status)) {
      notes.Warn(why, "end a process that fills it; `nvidia-smi` lists them");
    } else {
      notes.Fail(why, "see what `nvidia-smi` says, or leave it out of CUDA_VISIBLE_DEVICES");
    }
  }
}

void CheckNccl(const Machine& machine, Findings& findings) {
  Notes notes("nccl", findings);
  const Process& process = machine.process;
  if (WorkingGpus(process).empty()) return;
  const PluginInfo* nccl = process.FindTransport("nccl");
  if (nccl == nullptr) {
    return notes.Warn("libweft_nccl.so is missing, so tensors between GPUs take a slower way",
                      "build Tensorweft on a machine that has NCCL's header");
  }
  if (absl::IsUnavailable(nccl->availability)) {
    return notes.Warn(std::string(nccl->availability.message()),
                      "correct that, or tensors between GPUs will take a slower way");
  }
  if (!nccl->availability.ok()) return;  // CheckPlugins has reported it.
  if (process.free_dev_shm_bytes >= kEnoughDevShmBytes) return notes.Ok("NCCL loads");
  notes.Warn(absl::StrCat("/dev/shm has ", FormatBytes(process.free_dev_shm_bytes),
                          " free, and NCCL may need more between GPUs of one machine"),
             "pass `docker run --shm-size 2g`, or mount an emptyDir of medium Memory there");
}

void CheckGpuDirect(const Machine& machine, Findings& findings) {
  Notes notes("gpudirect", findings);
  const System& system = machine.system;
  const std::vector<Gpu> gpus = WorkingGpus(machine.process);
  if (gpus.empty() || !HasActiveCard(system)) {
    return notes.Absent("it takes both a GPU and an RDMA card");
  }
  if (std::ranges::all_of(gpus, &Gpu::exports_dma_buf)) {
    notes.Ok("GPU memory is exported as dma-buf");
  } else if (system.has_peermem) {
    notes.Ok("nvidia-peermem is loaded");
  } else {
    notes.Warn(
        "a GPU exports no dma-buf, and nvidia-peermem is not loaded, so gdr copies its "
        "tensors through host memory",
        "use NVIDIA's open kernel modules on Linux 5.12 or later, or run `modprobe "
        "nvidia-peermem`");
  }
  for (const RdmaCard& card : system.cards) {
    if (!card.is_active() || !card.iommu_translates) continue;
    notes.Warn(absl::StrCat("the IOMMU translates for ", card.name,
                            ", which can slow or break its path to a GPU"),
               "boot with iommu=pt, or if transfers fail, set WEFT_GDR_GPU_DIRECT=0");
  }
}

void CheckNuma(const Machine& machine, Findings& findings) {
  Notes notes("numa", findings);
  const System& system = machine.system;
  if (system.numa_nodes <= 1) return notes.Ok("one node");
  notes.Ok(absl::StrCat(system.numa_nodes,
                        " nodes; `numactl --cpunodebind N --membind N` keeps a worker on one"));
  for (const Gpu& gpu : WorkingGpus(machine.process)) {
    if (gpu.numa_node < 0) continue;
    const std::string detail = absl::StrCat(gpu.name, " is on node ", gpu.numa_node);
    const bool has_near_card = std::ranges::any_of(system.cards, [&](const RdmaCard& card) {
      return card.is_active() && (card.numa_node == gpu.numa_node || card.numa_node < 0);
    });
    if (has_near_card || !HasActiveCard(system)) {
      notes.Ok(detail);
    } else {
      notes.Warn(absl::StrCat(detail, ", which has no active RDMA card"),
                 "between machines, prefer the GPUs that `nvidia-smi topo -m` shows near a card");
    }
  }
}

}  // namespace weft::cli::doctor
