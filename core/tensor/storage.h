// The memory under tensors, and where it comes from.

#ifndef CORE_TENSOR_STORAGE_H_
#define CORE_TENSOR_STORAGE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

namespace weft {

class Device;

// A reference-counted block of memory. Hold it through StorageRef.
class Storage {
 public:
  enum class Access : uint8_t {
    kWritable,  // A sole owner may update it in place.
    kReadOnly,  // A mapped file, or memory that a user lent.
    kAdopted,   // A read-only view of a peer's memory, which stays pinned while this lives.
  };

  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  Access access() const { return access_; }
  // The exportable arena that holds the block, or 0.
  uint64_t arena() const { return arena_; }
  // The GPU that holds the block, which the host must not touch. Null for host memory.
  Device* device() const { return device_; }
  // The storage that its allocator made, if this one only wraps that.
  virtual const Storage& underlying() const { return *this; }

 protected:
  // A subclass that names a `device` keeps it alive.
  Storage(void* data, size_t size, Access access, uint64_t arena = 0, Device* device = nullptr)
      : data_(static_cast<std::byte*>(data)),
        size_(size),
        arena_(arena),
        device_(device),
        access_(access) {}
  virtual ~Storage() = default;

  // Called when the last reference goes. A pool may hand the same object out again.
  virtual void Recycle() { delete this; }

 private:
  friend class StorageRef;
  std::byte* data_;
  size_t size_;
  uint64_t arena_;
  Device* device_;
  std::atomic<int32_t> references_ = 0;
  Access access_;
};

class StorageRef {
 public:
  StorageRef() = default;
  explicit StorageRef(Storage* storage) : storage_(storage) {
    if (storage_ != nullptr) storage_->references_.fetch_add(1, std::memory_order_relaxed);
  }
  StorageRef(const StorageRef& other) : StorageRef(other.storage_) {}
  StorageRef(StorageRef&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
  StorageRef& operator=(StorageRef other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~StorageRef() {
    if (storage_ != nullptr && storage_->references_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      storage_->Recycle();
    }
  }

  explicit operator bool() const { return storage_ != nullptr; }
  Storage* operator->() const { return storage_; }
  Storage* get() const { return storage_; }

  // Whether this is the only reference. If so, all that other holders did has happened before.
  bool is_unique() const { return storage_->references_.load(std::memory_order_acquire) == 1; }

 private:
  Storage* storage_ = nullptr;
};

// Storage over memory that something else owns. `release` runs when the last reference goes, on
// whichever thread drops it.
StorageRef WrapStorage(const void* data, size_t size, Storage::Access access,
                       absl::AnyInvocable<void()> release, uint64_t arena = 0);

// A source of writable, uninitialised storage. Thread-safe. Storage may outlive its allocator.
class Allocator {
 public:
  static constexpr size_t kAlignment = 64;

  virtual ~Allocator() = default;

  // At least `size` bytes, or ResourceExhausted.
  virtual absl::StatusOr<StorageRef> Allocate(size_t size) = 0;
};

// Takes memory from the system and gives it straight back. Right for what lives long, like weights.
Allocator& SystemAllocator();

}  // namespace weft

#endif  // CORE_TENSOR_STORAGE_H_
