#ifndef CORE_TENSOR_MEMORY_POOL_H_
#define CORE_TENSOR_MEMORY_POOL_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "core/tensor/storage.h"

namespace weft {

// Keeps freed blocks for reuse, so that a steady step touches no fresh pages, and holds a worker to
// its memory limit. Thread-safe. Blocks and reservations may outlive the pool.
class MemoryPool final : public Allocator {
 public:
  // Counts memory that came from elsewhere against the limit, until its last copy is destroyed.
  using Reservation = std::shared_ptr<void>;

  struct Stats {
    uint64_t bytes_in_use = 0;  // Blocks and reservations.
    uint64_t bytes_cached = 0;
    uint64_t fresh_blocks = 0;       // How often the cache had nothing that fitted.
    uint64_t peak_bytes_in_use = 0;  // Since the last Trim.
  };

  // A `limit` of 0 is no limit.
  explicit MemoryPool(uint64_t limit = 0);
  ~MemoryPool() override;
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;

  absl::StatusOr<StorageRef> Allocate(size_t size) override;
  absl::StatusOr<Reservation> Reserve(uint64_t bytes);

  // Gives the cached blocks back to the system.
  void Trim();

  uint64_t limit() const;
  Stats stats() const;

 private:
  class Shelves;
  std::shared_ptr<Shelves> shelves_;
};

}  // namespace weft

#endif  // CORE_TENSOR_MEMORY_POOL_H_
