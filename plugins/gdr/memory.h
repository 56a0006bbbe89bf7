#ifndef PLUGINS_GDR_MEMORY_H_
#define PLUGINS_GDR_MEMORY_H_

#include <cstdint>
#include <mutex>
#include <optional>

#include "plugins/gdr/errands.h"
#include "plugins/gdr/gpu_arenas.h"
#include "plugins/gdr/host_arenas.h"
#include "plugins/gdr/leases.h"
#include "plugins/gdr/locked_memory.h"
#include "plugins/gdr/region.h"
#include "plugins/gdr/staging_pool.h"

namespace weft::plugin::gdr {

// All the memory that a transport shares among its peers, and how a tensor gets to the card: in
// place if it lies in an arena, and otherwise through staging buffers.
//
// A user's own memory is never registered. That would be slow each time, and a cache of such
// registrations goes stale when an address is unmapped and mapped again.
//
// Only for the loop, unless a method says otherwise.
class Memory {
 public:
  Memory(Environment& environment, const Card& card, const Settings& settings);

  // Before anything else.
  Status MakeLeases(uint64_t instance);
  RemoteSpan lease_table() const { return lease_table_.span().remote(); }

  // Put off until a peer connects. The first is slow and thread-safe; follow it with the second.
  Status ReserveStaging();
  void OpenStaging();

  // Once `view` is ready, gives it as the card can reach it, or nothing if it must be staged.
  void Expose(const TensorView& view, Errands& errands, Callback<Status, std::optional<Span>> done);
  void Copy(const TensorView& to, const TensorView& from, Errands& errands, StatusCallback done);
  // For GPU memory that the card has written.
  void Flush(const TensorView& view, Errands& errands, StatusCallback done);

  // These two are thread-safe.
  HostArenas& host_arenas() { return host_arenas_; }
  GpuArenas& gpu_arenas() { return gpu_arenas_; }

  Leases& leases() { return leases_; }
  // Apart, so that two hosts whose pools are full of pieces for each other can still read them.
  StagingPool& outgoing() { return outgoing_; }
  StagingPool& incoming() { return incoming_; }

 private:
  Status Reserve(Region::Access access, Region* region);

  Environment& environment_;
  const Card& card_;
  const bool gpu_direct_;
  const Budget budget_;
  HostArenas host_arenas_;
  GpuArenas gpu_arenas_;
  Region lease_table_;
  Leases leases_;

  std::mutex reserving_;
  Region outgoing_region_;
  Region incoming_region_;
  StagingPool outgoing_;
  StagingPool incoming_;
};

// Empty if the host has none.
std::optional<DeviceInfo> FirstGpu(Environment& environment);

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_MEMORY_H_
