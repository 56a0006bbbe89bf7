#include "core/tensor/memory_pool.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>
#include <utility>
#include <vector>

#include "core/base/fork.h"
#include "core/base/status.h"
#include "core/base/units.h"

namespace weft {
namespace {

// Sizes are rounded up to one of four classes in each doubling, from 256 bytes.
constexpr int kClassesPerDoubling = 4;
constexpr int kSmallestPower = 8;
constexpr int kClassCount = kClassesPerDoubling * (64 - kSmallestPower);

constexpr uint64_t SizeOfClass(int size_class) {
  const uint64_t base = uint64_t{1} << (kSmallestPower + (size_class / kClassesPerDoubling));
  return base + (base / kClassesPerDoubling * (size_class % kClassesPerDoubling));
}

int ClassOf(uint64_t size) {
  if (size <= SizeOfClass(0)) return 0;
  const int power = static_cast<int>(std::bit_width(size - 1)) - 1;
  const auto quarter = static_cast<int>((size - 1) >> (power - 2)) & 3;
  return ((power - kSmallestPower) * kClassesPerDoubling) + quarter + 1;
}

// Shapes that keep changing leave blocks that nothing asks for again. The cache may hold twice the
// most that was ever in use, plus this, before the stalest go.
constexpr uint64_t kCacheAllowance = 64 * kMiB;

}  // namespace

class MemoryPool::Shelves {
 public:
  class Block;
  using Blocks = std::vector<std::unique_ptr<Block>>;

  class Block final : public Storage {
   public:
    Block(StorageRef memory, int size_class)
        : Storage(memory->data(), SizeOfClass(size_class), Access::kWritable),
          memory_(std::move(memory)),
          size_class_(size_class) {}
    ~Block() override { ASAN_UNPOISON_MEMORY_REGION(data(), size()); }

    int size_class() const { return size_class_; }

    // Under AddressSanitizer, only the bytes that were asked for may be touched.
    StorageRef Lend(std::shared_ptr<Shelves> home, size_t bytes) {
      home_ = std::move(home);
      ASAN_POISON_MEMORY_REGION(data() + bytes, size() - bytes);
      ASAN_UNPOISON_MEMORY_REGION(data(), bytes);
      return StorageRef(this);
    }

   private:
    void Recycle() override {
      ASAN_POISON_MEMORY_REGION(data(), size());
      std::exchange(home_, nullptr)->Return(std::unique_ptr<Block>(this));
    }

    StorageRef memory_;
    int size_class_;
    std::shared_ptr<Shelves> home_;
  };

  explicit Shelves(uint64_t limit) : limit_(limit) {}

  uint64_t limit() const { return limit_; }

  // The most recently used block of this class or a slightly larger one, or null.
  std::unique_ptr<Block> Take(int size_class) {
    std::lock_guard lock(mutex_);
    // The whole block counts as in use, so under a limit a larger one could fail a later request.
    const int slack = limit_ == 0 ? kClassesPerDoubling : 0;
    const int last = std::min(size_class + slack, kClassCount - 1);
    for (int i = size_class; i <= last; ++i) {
      Shelf& shelf = shelves_[i];
      if (shelf.blocks.empty()) continue;
      std::unique_ptr<Block> block = std::move(shelf.blocks.back());
      shelf.blocks.pop_back();
      stats_.bytes_cached -= block->size();
      NoteInUse(block->size());
      NoteBlockInUse(block->size());
      return block;
    }
    return nullptr;
  }

  // Makes room for `bytes` more, for a new block or else for a reservation.
  absl::Status Charge(uint64_t bytes, bool for_block) {
    Blocks evicted;  // Freed after the lock is released.
    std::lock_guard lock(mutex_);
    uint64_t cache_cap = (2 * peak_block_bytes_) + kCacheAllowance;
    if (limit_ != 0) {
      if (bytes > limit_ - stats_.bytes_in_use) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "out of memory: ", FormatBytes(bytes), " more is needed, but ",
            FormatBytes(stats_.bytes_in_use), " of the ", FormatBytes(limit_), " limit is in use"));
      }
      cache_cap = std::min(cache_cap, limit_ - stats_.bytes_in_use - bytes);
    }
    evicted = EvictDownTo(cache_cap);
    NoteInUse(bytes);
    stats_.fresh_blocks += for_block ? 1 : 0;
    return absl::OkStatus();
  }

  void Refund(uint64_t bytes) {
    std::lock_guard lock(mutex_);
    stats_.bytes_in_use -= bytes;
  }

  void AddBlock(uint64_t bytes) {
    std::lock_guard lock(mutex_);
    NoteBlockInUse(bytes);
  }

  void Trim(bool closing) {
    Blocks evicted;
    std::lock_guard lock(mutex_);
    closed_ = closing;
    peak_block_bytes_ = block_bytes_;
    stats_.peak_bytes_in_use = stats_.bytes_in_use;
    evicted = EvictDownTo(0);
  }

  Stats stats() {
    std::lock_guard lock(mutex_);
    return stats_;
  }

 private:
  struct Shelf {
    Blocks blocks;
    uint64_t last_used = 0;
  };

  void NoteInUse(uint64_t bytes) {
    stats_.bytes_in_use += bytes;
    stats_.peak_bytes_in_use = std::max(stats_.peak_bytes_in_use, stats_.bytes_in_use);
  }

  void NoteBlockInUse(uint64_t bytes) {
    block_bytes_ += bytes;
    peak_block_bytes_ = std::max(peak_block_bytes_, block_bytes_);
  }

  void Return(std::unique_ptr<Block> block) {
    if (origin_.is_inherited()) return;  // Another thread may have had the lock at the fork.
    std::lock_guard lock(mutex_);
    stats_.bytes_in_use -= block->size();
    block_bytes_ -= block->size();
    if (closed_) return;
    stats_.bytes_cached += block->size();
    Shelf& shelf = shelves_[block->size_class()];
    shelf.last_used = ++clock_;
    shelf.blocks.push_back(std::move(block));
  }

  Blocks EvictDownTo(uint64_t bytes) {
    Blocks evicted;
    while (stats_.bytes_cached > bytes) {
      Shelf& stalest = *std::ranges::min_element(shelves_, {}, [](const Shelf& shelf) {
        return shelf.blocks.empty() ? UINT64_MAX : shelf.last_used;
      });
      stats_.bytes_cached -= stalest.blocks.back()->size();
      evicted.push_back(std::move(stalest.blocks.back()));
      stalest.blocks.pop_back();
    }
    return evicted;
  }

  const internal::Origin origin_;
  const uint64_t limit_;
  std::mutex mutex_;
  std::array<Shelf, kClassCount> shelves_;
  Stats stats_;
  uint64_t block_bytes_ = 0;
  uint64_t peak_block_bytes_ = 0;
  uint64_t clock_ = 0;
  bool closed_ = false;
};

MemoryPool::MemoryPool(uint64_t limit) : shelves_(std::make_shared<Shelves>(limit)) {}

MemoryPool::~MemoryPool() { shelves_->Trim(/*closing=*/true); }

absl::StatusOr<StorageRef> MemoryPool::Allocate(size_t size) {
  const int size_class = ClassOf(std::min<uint64_t>(size, uint64_t{1} << 63));
  std::unique_ptr<Shelves::Block> block = shelves_->Take(size_class);
  if (block == nullptr) {
    const uint64_t bytes = SizeOfClass(size_class);
    WEFT_RETURN_IF_ERROR(shelves_->Charge(bytes, /*for_block=*/true));
    absl::StatusOr<StorageRef> memory = SystemAllocator().Allocate(bytes);
    if (!memory.ok()) {
      shelves_->Refund(bytes);
      return memory.status();
    }
    shelves_->AddBlock(bytes);
    block = std::make_unique<Shelves::Block>(*std::move(memory), size_class);
  }
  return block.release()->Lend(shelves_, size);
}

absl::StatusOr<MemoryPool::Reservation> MemoryPool::Reserve(uint64_t bytes) {
  WEFT_RETURN_IF_ERROR(shelves_->Charge(bytes, /*for_block=*/false));
  return Reservation(nullptr, [shelves = shelves_, bytes](void*) { shelves->Refund(bytes); });
}

void MemoryPool::Trim() { shelves_->Trim(/*closing=*/false); }

uint64_t MemoryPool::limit() const { return shelves_->limit(); }

MemoryPool::Stats MemoryPool::stats() const { return shelves_->stats(); }

}  // namespace weft
