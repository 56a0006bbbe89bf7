#include "plugins/gdr/leases.h"

#include <atomic>

namespace weft::plugin::gdr {

Leases::Leases(const Span& table, uint64_t instance) : table_(table) {
  Store(0, instance);
  for (uint32_t slot = table.size / sizeof(uint64_t) - 1; slot > 0; --slot) {
    free_slots_.push_back(slot);
  }
}

std::optional<Leases::Lease> Leases::Grant(TransferId id, const RemoteSpan& source) {
  if (free_slots_.empty()) return std::nullopt;
  const Lease lease = {free_slots_.back(), ++last_serial_};
  free_slots_.pop_back();
  Store(lease.slot, Word(lease.serial, id, source));
  return lease;
}

void Leases::Revoke(const Lease& lease) {
  Store(lease.slot, 0);
  free_slots_.push_back(lease.slot);
}

uint64_t Leases::Word(uint64_t serial, TransferId id, const RemoteSpan& source) {
  // Both ends must agree, which rules out absl::Hash.
  uint64_t word = 0;
  for (const uint64_t part : {serial, id, source.address, source.size, uint64_t{source.key}}) {
    word = (word ^ part) * 0x9e3779b97f4a7c15;
    word ^= word >> 32;
  }
  return word == 0 ? 1 : word;
}

void Leases::Store(uint32_t slot, uint64_t word) {
  std::atomic_ref(reinterpret_cast<uint64_t*>(table_.data)[slot]).store(word);
}

}  // namespace weft::plugin::gdr
