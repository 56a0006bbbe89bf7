// A function that is not defined here is found in the real libraries, on which this one depends.

#include "plugins/gdr/tests/verbs_shim.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdint>
#include <map>
#include <mutex>

#undef ibv_reg_mr

#define WEFT_REAL(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

extern "C" {
weft::plugin::gdr::VerbsShim weft_verbs_shim;
}

namespace {

auto& shim = weft_verbs_shim;
std::mutex mutex;
std::map<ibv_mr*, void*> gpu_registrations;  // With the mapping that we made, if any.

// The card then finds `pages` at `address`, where the host finds nothing.
ibv_mr* RegisterAt(ibv_pd* domain, void* pages, size_t size, uint64_t address, int access,
                   void* mapping) {
  ibv_mr* registration = ibv_reg_mr_iova2(domain, pages, size, address, access);
  if (registration == nullptr) return nullptr;
  const std::lock_guard lock(mutex);
  gpu_registrations[registration] = mapping;
  ++shim.live_gpu_registrations;
  return registration;
}

bool RefusesQueuePair(const ibv_qp_init_attr& attributes) {
  if (attributes.cap.max_send_wr > shim.deepest_queue) {
    errno = ENOMEM;
    return true;
  }
  if (shim.queue_pairs_left > 0) {
    --shim.queue_pairs_left;
  } else if (shim.queue_pairs_left == 0) {
    errno = EOPNOTSUPP;
    return true;
  }
  return false;
}

}  // namespace

extern "C" {

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, uint64_t offset, size_t size, uint64_t address, int file,
                          int access) {
  ++shim.dma_buf_attempts;
  if (!shim.has_dma_buf) {
    return WEFT_REAL(ibv_reg_dmabuf_mr)(domain, offset, size, address, file, access);
  }
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
  if (pages == MAP_FAILED) return nullptr;
  ++shim.dma_buf_registrations;
  return RegisterAt(domain, pages, size, address, access, pages);
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* address, size_t size, int access) {
  if (void* pages = shim.peer_memory ? shim.peer_memory(address, size) : nullptr) {
    ++shim.peer_memory_registrations;
    return RegisterAt(domain, pages, size, reinterpret_cast<uintptr_t>(address), access, nullptr);
  }
  ibv_mr* registration = WEFT_REAL(ibv_reg_mr)(domain, address, size, access);
  if (registration != nullptr) ++shim.host_registrations;
  return registration;
}

int ibv_dereg_mr(ibv_mr* registration) {
  const std::lock_guard lock(mutex);
  if (const auto entry = gpu_registrations.extract(registration)) {
    if (entry.mapped() != nullptr) munmap(entry.mapped(), registration->length);
    --shim.live_gpu_registrations;
  }
  return WEFT_REAL(ibv_dereg_mr)(registration);
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* attributes) {
  return RefusesQueuePair(*attributes) ? nullptr : WEFT_REAL(ibv_create_qp)(domain, attributes);
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* domain, ibv_qp_init_attr* attributes) {
  return RefusesQueuePair(*attributes) ? -1 : WEFT_REAL(rdma_create_qp)(id, domain, attributes);
}

}  // extern "C"
