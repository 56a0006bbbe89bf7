#include "plugins/gdr/region.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>
#include <vector>

#include "plugins/gdr/errors.h"
#include "plugins/gdr/locked_memory.h"

namespace weft::plugin::gdr {
namespace {

int FlagsFor(Region::Access access) {
  return IBV_ACCESS_LOCAL_WRITE |
         (access == Region::Access::kPeersRead ? IBV_ACCESS_REMOTE_READ : 0);
}

// Where this is forbidden, as in most containers, the memory is only farther away.
void PreferNode(void* data, uint64_t size, int node) {
  std::vector<uint64_t> mask(node / 64 + 1);
  mask.back() = uint64_t{1} << node % 64;
  syscall(SYS_mbind, data, size, MPOL_PREFERRED, mask.data(), mask.size() * 64 + 1, 0);
}

// Runs `free` once the registration has ended.
void Then(Handle<ibv_mr>& registration, std::function<void()> free) {
  registration.get_deleter() = [end = registration.get_deleter(),
                                free = std::move(free)](ibv_mr* mr) {
    end(mr);
    free();
  };
}

}  // namespace

Status Region::Map(const Card& card, uint64_t size, int numa_node, Access access, Region* region) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) return SystemError(absl::StrCat("map ", DescribeSize(size)));
  madvise(data, size, MADV_HUGEPAGE);
  // Before Linux 5.13, a write after a fork would leave the card with the child's page.
  // ibv_fork_init prevents that too, but for the whole process.
  madvise(data, size, MADV_DONTFORK);
  if (numa_node >= 0) PreferNode(data, size, numa_node);
  Status status = region->Register(card, data, size, access);
  if (status.ok()) {
    Then(region->registration_, [=] { munmap(data, size); });
  } else {
    munmap(data, size);
  }
  return status;
}

Status Region::Borrow(const Card& card, Devices& devices, int32_t device, uint64_t size,
                      Access access, Region* region) {
  void* data = devices.Allocate(device, MemoryKind::kHost, size).data;
  if (data == nullptr) return {Code::kResourceExhausted, "the GPU has too little pinned memory"};
  Status status = region->Register(card, data, size, access);
  if (status.ok()) {
    Then(region->registration_, [&devices, data] { devices.Free(data); });
  } else {
    devices.Free(data);
  }
  return status;
}

Status Region::OfGpu(const Card& card, Devices& devices, const TensorView& arena, Region* region) {
  Status dma_buf = Unavailable("libibverbs is too old");
  if (const auto reg_dmabuf_mr = card.library().verbs.reg_dmabuf_mr) {
    dma_buf = Unavailable("the GPU's driver exports none");
    if (const int descriptor = devices.ExportDmaBuf(arena); descriptor >= 0) {
      ibv_mr* registration =
          reg_dmabuf_mr(card.domain(), 0, arena.size, reinterpret_cast<uintptr_t>(arena.data),
                        descriptor, FlagsFor(Access::kPeersRead));
      if (registration == nullptr) dma_buf = card.Error("register it", errno);
      close(descriptor);
      if (region->Take(card, registration, arena.data)) return {};
    }
  }
  const Status peermem = region->Register(card, arena.data, arena.size, Access::kPeersRead);
  if (peermem.ok()) return {};
  return Unavailable("dma-buf: ", dma_buf.message(), "; nvidia-peermem: ", peermem.message());
}

Status Region::Register(const Card& card, void* data, uint64_t size, Access access) {
  ibv_mr* registration = card.library().verbs.reg_mr(card.domain(), data, size, FlagsFor(access));
  const int error = errno;
  if (Take(card, registration, data)) return {};
  return card.Error(absl::StrCat("register ", DescribeSize(size)), error);
}

bool Region::Take(const Card& card, ibv_mr* registration, void* data) {
  if (registration == nullptr) return false;
  registration_ = {registration, card.library().verbs.dereg_mr};
  span_ = {static_cast<std::byte*>(data), registration->length, registration->lkey,
           registration->rkey};
  return true;
}

}  // namespace weft::plugin::gdr
