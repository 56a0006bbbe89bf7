#ifndef PLUGINS_SHM_RING_H_
#define PLUGINS_SHM_RING_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "plugins/support/system.h"

namespace weft::plugin::shm {

// A ring carries records from one writer to one reader. Each end writes only memory of its own and
// checks whatever it reads from the other's, so a faulty end can stall or break the ring but cannot
// make the other touch anything outside it.

// What one end publishes. Zeros are the initial state.
struct RingState {
  // Bytes written or read since the start.
  alignas(kCacheLine) std::atomic<uint64_t> position;
  // This end waits for the other's position to reach this. 0: it is not waiting.
  alignas(kCacheLine) std::atomic<uint64_t> awaited;
};
static_assert(std::atomic<uint64_t>::is_always_lock_free);

// What the two ends have in common. One thread at a time may use an end, except where noted.
class RingEnd {
 public:
  // Records start on cache lines, with a header of this size before the payload.
  static constexpr size_t kHeaderSize = 8;

  // Whether the other end has published something impossible. The ring is then of no more use.
  bool broken() const { return broken_; }

  // Whether what this end waits for has come. Thread-safe.
  bool due() const { return Reached(own_.awaited, other_.position); }

  // Whether what the other end waits for has come. Thread-safe.
  bool other_is_due() const { return Reached(other_.awaited, own_.position); }

  void StopWaiting() {
    if (own_.awaited.load(std::memory_order_relaxed) != 0) own_.awaited.store(0);
  }

 protected:
  RingEnd(RingState& own, const RingState& other, uint64_t capacity)
      : own_(own), other_(other), capacity_(capacity) {}

  // Each end stores its own word and then loads the other's, all in one total order. So of an end
  // that starts to wait and one that moves on, at least one sees the other, and no wake-up is lost.
  static bool Reached(const std::atomic<uint64_t>& awaited, const std::atomic<uint64_t>& position) {
    const uint64_t target = awaited.load();
    return target != 0 && position.load() >= target;
  }
  bool WaitFor(uint64_t position) {
    own_.awaited.store(position);
    return !due();
  }

  RingState& own_;
  const RingState& other_;
  const uint64_t capacity_;
  uint64_t written_ = 0;
  uint64_t read_ = 0;
  bool broken_ = false;
};

class RingWriter : public RingEnd {
 public:
  // The size of `data` is a power of two, and at least twice that of the largest record.
  RingWriter(RingState& own, const RingState& reader, std::span<std::byte> data)
      : RingEnd(own, reader, data.size()), data_(data.data()) {}

  // Where to put a payload of `size` bytes, or null if there is no room. The reader sees nothing of
  // it until Commit.
  std::byte* Reserve(size_t size);

  // Publishes the last reservation. `kind` is the caller's own, and not 0.
  void Commit(uint32_t kind);

  // After a Reserve that failed: starts waiting until it would succeed and half the ring is free,
  // so that a full ring does not wake the writer for every record. False if that is so already.
  bool WaitForRoom();

 private:
  uint64_t Padding() const;
  uint64_t RoomNeeded() const;

  std::byte* data_;
  size_t reserved_ = 0;
};

class RingReader : public RingEnd {
 public:
  // The payload is in the writer's memory and may change, so copy whatever must be checked.
  struct Record {
    uint32_t kind = 0;
    std::span<const std::byte> payload;
  };

  RingReader(RingState& own, const RingState& writer, std::span<const std::byte> data)
      : RingEnd(own, writer, data.size()), data_(data.data()) {}

  // Gets the oldest record, or returns false if there is none.
  bool Peek(Record* record);

  // Gives the room of the record from the last Peek back to the writer.
  void Pop();

  // Starts waiting for a record. False if there is one already.
  bool WaitForRecord() { return WaitFor(read_ + 1); }

 private:
  const std::byte* data_;
  uint64_t peeked_ = 0;
};

}  // namespace weft::plugin::shm

#endif  // PLUGINS_SHM_RING_H_
