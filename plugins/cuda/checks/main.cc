// Checks a GPU: its copies, its allocator, and each kernel against the CPU's.
//
//   check [cuda:N]
//
// Exits with 0 if all passed, 1 if any failed, and 2 if the GPU could not be opened.

#include <unistd.h>

#include <cstdio>
#include <string>

#include "absl/strings/str_format.h"
#include "core/base/status.h"
#include "core/base/units.h"
#include "plugins/cuda/checks/checks.h"

namespace weft::cuda {
namespace {

// Whether RDMA could use dma-buf is worth knowing, but a GPU is sound without it.
std::string DescribeDmaBuf(Device& device) {
  const absl::StatusOr<StorageRef> block = device.Allocate(1);
  const absl::StatusOr<int> file =
      block.ok() ? device.ExportDmaBuf(*device.FindArena((*block)->data())) : block.status();
  if (!file.ok()) return std::string(file.status().message());
  close(*file);
  return "works";
}

int Run(const std::string& name) {
  const absl::StatusOr<OpenedDevice> gpu = OpenDevice(name);
  if (!gpu.ok() || gpu->device == nullptr) {
    absl::FPrintF(stderr, "error: %s\n", gpu.ok() ? "that is not a GPU" : gpu.status().message());
    return 2;
  }
  const Device::Info& info = gpu->device->info();
  absl::PrintF("%s: %s, at %s, on NUMA node %d\ndma-buf export: %s\n", info.name, info.model,
               info.pci_address, info.numa_node, DescribeDmaBuf(*gpu->device));

  int passed = 0;
  int failed = 0;
  const auto report = [&](const std::string& what, const absl::Status& status) {
    ++(status.ok() ? passed : failed);
    if (!status.ok()) absl::PrintF("FAILED %s: %s\n", what, status.message());
    std::fflush(stdout);
  };
  const Checker checker(*gpu);
  for (const uint64_t size : {uint64_t{1}, 64 * kKiB, (64 * kKiB) + 1, (9 * kMiB) + 3}) {
    for (const bool pinned : {false, true}) {
      report(absl::StrCat("copying ", size, pinned ? " pinned" : " pageable", " bytes"),
             checker.CopyAround(size, pinned));
    }
  }
  report("running out of memory", checker.ExhaustMemory());
  for (const KernelCase& test : KernelCases()) {
    if (!gpu->device->status().ok()) {
      absl::PrintF("the GPU has failed, so the remaining cases were not run\n");
      return 1;
    }
    report(test.Describe(), checker.Compare(test));
  }
  absl::PrintF("%d passed, %d failed\n", passed, failed);
  return failed == 0 ? 0 : 1;
}

}  // namespace
}  // namespace weft::cuda

int main(int argc, char** argv) {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    absl::FPrintF(stderr, "usage: %s [cuda:N]\n", argv[0]);
    return 2;
  }
  return weft::cuda::Run(argc == 2 ? argv[1] : "cuda");
}
