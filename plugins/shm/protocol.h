// What twins write to each other. They share a machine, so structs travel as they are.
//
// A pair has a unix socket, and each side has a segment of memory that only it can write:
//
//   socket       a Hello each way, with the segment; then arenas and doorbells
//   link ring    the hosts' messages, requests for tensors, and notices of dropped arenas
//   tensor ring  the chunks of the tensors that were requested, in that order

#ifndef PLUGINS_SHM_PROTOCOL_H_
#define PLUGINS_SHM_PROTOCOL_H_

#include <atomic>
#include <cstdint>

#include "plugins/shm/ring.h"
#include "plugins/support/system.h"

namespace weft::plugin::shm {

// Changes with anything in this file or in the rings' format. Twins must agree on it.
inline constexpr uint64_t kProtocolVersion = 2;

inline constexpr uint64_t kLinkRingSize = 256 * kKiB;
inline constexpr uint64_t kChunkSize = 64 * kKiB;

constexpr bool IsTensorRingSize(uint64_t size) {
  return size >= 4 * kChunkSize && size <= 1024 * kMiB && (size & (size - 1)) == 0;
}

// A tensor up to this size is copied by whichever thread comes upon it, as that costs less than a
// hand-off. One call of Progress copies about this much each way, and defers the rest.
inline constexpr uint64_t kQuickCopySize = 64 * kKiB;

// The start of a segment. The link ring's bytes follow, and then the tensor ring's.
struct alignas(4096) SegmentHeader {
  // Odd while the owner wants its doorbell rung. It counts up, and each value earns one ring.
  alignas(kCacheLine) std::atomic<uint64_t> sleeps;
  // Set before the owner lets go of the tensors that it exported to this peer.
  alignas(kCacheLine) std::atomic<uint64_t> closed;
  RingState link_writer;
  RingState link_reader;
  RingState tensor_writer;
  RingState tensor_reader;
};

constexpr uint64_t SegmentSize(uint64_t tensor_ring_size) {
  return sizeof(SegmentHeader) + kLinkRingSize + tensor_ring_size;
}

// Packets on the socket. After the Hello, any packet but an ArenaNotice is a doorbell.

// A proof of the pair's secret follows, and the segment's descriptor is attached.
struct Hello {
  uint64_t version;
  uint64_t tensor_ring_size;
};

struct ArenaNotice {  // The arena's descriptor is attached.
  uint64_t arena;
  uint64_t size;
};

// Records in the rings.

enum RecordKind : uint32_t {
  kReady = 1,     // Link ring, first and once: the peer's segment is mapped. No payload.
  kMessage,       // Link ring: a host's message.
  kRequest,       // Link ring: a Request.
  kArenaDropped,  // Link ring: the arena's id.
  kChunk,         // Tensor ring: a ChunkHeader, and from kChunkDataOffset the bytes.
  kRefusal,       // Tensor ring: a ChunkHeader that names a tensor which will not come.
};

struct Request {
  uint64_t transfer;
  uint64_t size;
};

struct ChunkHeader {
  uint64_t transfer;
  uint64_t offset;
};

// Puts a chunk's bytes at the start of a cache line.
inline constexpr size_t kChunkDataOffset = kCacheLine - RingEnd::kHeaderSize;

// A tensor's transport options.
struct Location {
  uint64_t transfer;
  uint64_t size;
  uint64_t arena;  // 0: request it through the ring.
  uint64_t offset;
};

}  // namespace weft::plugin::shm

#endif  // PLUGINS_SHM_PROTOCOL_H_
