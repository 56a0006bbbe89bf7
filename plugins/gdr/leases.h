#ifndef PLUGINS_GDR_LEASES_H_
#define PLUGINS_GDR_LEASES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "plugins/gdr/span.h"

namespace weft::plugin::gdr {

// Lets a receiver prove that a source was still pinned when it had finished reading it.
//
// A key opens a whole arena, and the sender never sees a READ. So a late one would fetch whatever
// lies there by then. Each source that is offered in place therefore has a word in this table,
// which is cleared before the source is unpinned. The receiver READs that word last.
//
// Not thread-safe.
class Leases {
 public:
  struct Lease {
    uint32_t slot = 0;
    uint64_t serial = 0;
  };

  static constexpr uint64_t kTableBytes = 128 * kKiB;

  Leases() = default;
  // `table` is zeroed. Its first word is set to `instance` for good, for peers to probe.
  Leases(const Span& table, uint64_t instance);

  // Empty if the table is full.
  std::optional<Lease> Grant(TransferId id, const RemoteSpan& source);
  void Revoke(const Lease& lease);

  // What the slot holds while the lease lasts. It is never 0, and it depends on every argument, so
  // options that were damaged or meant for another transfer do not pass either.
  static uint64_t Word(uint64_t serial, TransferId id, const RemoteSpan& source);

 private:
  void Store(uint32_t slot, uint64_t word);

  Span table_;
  std::vector<uint32_t> free_slots_;
  uint64_t last_serial_ = 0;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_LEASES_H_
