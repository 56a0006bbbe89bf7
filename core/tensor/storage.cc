#include "core/tensor/storage.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/base/status.h"
#include "core/base/units.h"

namespace weft {
namespace {

// Larger blocks are mapped, so that freeing one shrinks the process whatever malloc's settings are.
constexpr size_t kMapThreshold = 128 * kKiB;
constexpr size_t kHugePage = 2 * kMiB;

class WrappedStorage final : public Storage {
 public:
  WrappedStorage(const void* data, size_t size, Access access, absl::AnyInvocable<void()> release,
                 uint64_t arena)
      : Storage(const_cast<void*>(data), size, access, arena), release_(std::move(release)) {}
  ~WrappedStorage() override {
    if (release_) release_();
  }

 private:
  absl::AnyInvocable<void()> release_;
};

class SystemStorage final : public Storage {
 public:
  SystemStorage(void* data, size_t size) : Storage(data, size, Access::kWritable) {}
  ~SystemStorage() override {
    if (size() < kMapThreshold) {
      std::free(data());
    } else {
      munmap(data(), size());
    }
  }
};

// Huge pages need an aligned address, so this maps extra and trims both ends.
void* MapPages(size_t size) {
  const size_t slack = size >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (slack == 0) return mapped;
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t lead = RoundUp(address, kHugePage) - address;
  std::byte* start = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + size, slack - lead);
  madvise(start, size, MADV_HUGEPAGE);  // Only a hint: it fails where huge pages are off.
  return start;
}

absl::Status Refused(size_t size) {
  return absl::ResourceExhaustedError(
      absl::StrCat("out of memory: the system refused ", FormatBytes(size)));
}

class System final : public Allocator {
 public:
  absl::StatusOr<StorageRef> Allocate(size_t size) override {
    if (size > PTRDIFF_MAX) return Refused(size);  // Rounding it up could wrap to zero.
    size = RoundUp(std::max<size_t>(size, 1), kAlignment);
    if (size >= kMapThreshold) size = RoundUp(size, getpagesize());
    void* data = size < kMapThreshold ? std::aligned_alloc(kAlignment, size) : MapPages(size);
    if (data == nullptr) return Refused(size);
    return StorageRef(new SystemStorage(data, size));
  }
};

}  // namespace

StorageRef WrapStorage(const void* data, size_t size, Storage::Access access,
                       absl::AnyInvocable<void()> release, uint64_t arena) {
  return StorageRef(new WrappedStorage(data, size, access, std::move(release), arena));
}

Allocator& SystemAllocator() {
  static auto* const allocator = new System;
  return *allocator;
}

}  // namespace weft
