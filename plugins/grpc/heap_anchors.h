#ifndef PLUGINS_GRPC_HEAP_ANCHORS_H_
#define PLUGINS_GRPC_HEAP_ANCHORS_H_

#include <grpcpp/support/slice.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace weft::plugin::rpc {

// Keeps gRPC's read buffers in warm pages.
//
// gRPC takes them from malloc, on whichever thread reads, and glibc gives the free top of a
// thread's heap straight back to the system. So a stream of tensors spends 40% of its time in page
// faults. The cure for a program is mallopt, which a library must not call. This holds the highest
// buffer that it has lately seen in each heap, so that the others are never at the top. Not
// thread-safe.
class HeapAnchors {
 public:
  void Consider(std::span<const grpc::Slice> slices) {
    for (const grpc::Slice& slice : slices) {
      if (slice.size() < kLeastSize) continue;
      // Otherwise each heap would stay as large as it ever was. The generations overlap, so that a
      // heap in use is never without an anchor.
      if (++seen_ % kLifetime == 0) older_ = std::exchange(anchors_, {});
      const auto anchor = std::ranges::find(anchors_, HeapOf(slice), HeapOf);
      if (anchor == anchors_.end()) {
        if (anchors_.size() < kMostHeaps) anchors_.push_back(slice);
      } else if (AddressOf(slice) > AddressOf(*anchor)) {
        *anchor = slice;
      }
    }
  }

 private:
  // A stream of small messages reuses one buffer, and needs no help.
  static constexpr size_t kLeastSize = size_t{32} * 1024;
  static constexpr size_t kMostHeaps = 16;
  static constexpr uint64_t kLifetime = 1024;  // In buffers, which are 64 KiB.

  static uintptr_t AddressOf(const grpc::Slice& slice) {
    return reinterpret_cast<uintptr_t>(slice.begin());
  }
  // A thread's heap is an aligned span of 64 MiB.
  static uintptr_t HeapOf(const grpc::Slice& slice) { return AddressOf(slice) >> 26; }

  std::vector<grpc::Slice> anchors_;
  std::vector<grpc::Slice> older_;
  uint64_t seen_ = 0;
};

}  // namespace weft::plugin::rpc

#endif  // PLUGINS_GRPC_HEAP_ANCHORS_H_
