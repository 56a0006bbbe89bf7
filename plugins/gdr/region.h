#ifndef PLUGINS_GDR_REGION_H_
#define PLUGINS_GDR_REGION_H_

#include <cstdint>
#include <memory>

#include "plugins/gdr/card.h"
#include "plugins/gdr/span.h"

namespace weft::plugin::gdr {

// Memory that is registered with a card, for as long as this lives. No peer can ever write to it.
// Making and destroying one is slow.
class Region {
 public:
  enum class Access { kPrivate, kPeersRead };

  // New host memory, which prefers `numa_node` unless that is -1.
  static Status Map(const Card& card, uint64_t size, int numa_node, Access access, Region* region);
  // Pinned memory of the host's, on a GPU's NUMA node.
  static Status Borrow(const Card& card, Devices& devices, int32_t device, uint64_t size,
                       Access access, Region* region);
  // An arena of a GPU: as a dma-buf if possible, and otherwise through nvidia-peermem.
  static Status OfGpu(const Card& card, Devices& devices, const TensorView& arena, Region* region);

  const Span& span() const { return span_; }

 private:
  Status Register(const Card& card, void* data, uint64_t size, Access access);
  bool Take(const Card& card, ibv_mr* registration, void* data);

  // Its deleter frees our own memory too, so the two end in the right order even on assignment.
  Handle<ibv_mr> registration_;
  Span span_;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_REGION_H_
