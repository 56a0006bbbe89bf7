#ifndef PLUGINS_GDR_SPAN_H_
#define PLUGINS_GDR_SPAN_H_

#include <cstddef>
#include <cstdint>

#include "core/transport/sdk/transport.h"

namespace weft::plugin::gdr {

inline constexpr uint64_t kKiB = uint64_t{1} << 10;
inline constexpr uint64_t kMiB = uint64_t{1} << 20;

// Bytes that are registered with the peer's card.
struct RemoteSpan {
  uint64_t address = 0;
  uint64_t size = 0;
  uint32_t key = 0;

  RemoteSpan Part(uint64_t offset, uint64_t length) const {
    return {address + offset, length, key};
  }
};

// Bytes that are registered with our card. They may be on a GPU.
struct Span {
  std::byte* data = nullptr;
  uint64_t size = 0;
  uint32_t local_key = 0;
  uint32_t remote_key = 0;

  Span Part(uint64_t offset, uint64_t length) const {
    return {data + offset, length, local_key, remote_key};
  }
  uint64_t address() const { return reinterpret_cast<uintptr_t>(data); }
  uint64_t OffsetOf(const void* inside) const {
    return reinterpret_cast<uintptr_t>(inside) - address();
  }
  bool Holds(const void* start, uint64_t length) const {
    return OffsetOf(start) < size && length <= size - OffsetOf(start);
  }
  RemoteSpan remote() const { return {address(), size, remote_key}; }
  TensorView host_view() const { return {.data = data, .size = size}; }
};

inline TensorView PartOf(TensorView view, uint64_t offset, uint64_t length) {
  view.data = static_cast<std::byte*>(view.data) + offset;
  view.size = length;
  return view;
}

}  // namespace weft::plugin::gdr

#endif  // PLUGINS_GDR_SPAN_H_
