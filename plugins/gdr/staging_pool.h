#ifndef PLUGINS_GDR_STAGING_POOL_H_
#define PLUGINS_GDR_STAGING_POOL_H_

#include <cstdint>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "plugins/gdr/free_list.h"
#include "plugins/gdr/span.h"

namespace weft::plugin::gdr {

// Lends out parts of some registered memory, first come, first served. Not thread-safe.
class StagingPool {
 public:
  explicit StagingPool(const Span& memory = {}) : free_(memory) {}

  uint64_t capacity() const { return free_.whole().size; }
  // The most to ask for at once: small enough that copies overlap READs.
  uint64_t piece_size() const;

  // Calls `granted` once there is room: inside this call or a later one, but never inside another
  // `granted`.
  void Acquire(const void* owner, uint64_t size, Callback<Span> granted);
  void Return(const Span& buffer);

  // Drops the requests of `owner` that still wait.
  void Cancel(const void* owner);
  // That, and takes back all that it holds.
  void Reclaim(const void* owner);

 private:
  struct Request {
    const void* owner;
    uint64_t size;
    Callback<Span> granted;
  };

  void Grant();

  FreeList free_;
  std::deque<Request> requests_;
  absl::flat_hash_map<const void*, const void*> owners_;  // By buffer.
  bool granting_ = false;
};

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_STAGING_POOL_H_
